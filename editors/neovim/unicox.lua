-- For Neovim 0.11 and later: put these lines into init.lua. The server also colours the text.
vim.filetype.add({ extension = { hw = "hw" } })
vim.lsp.config("unicox", { cmd = { "unicox", "lsp" }, filetypes = { "hw" }, root_markers = { ".git" } })
vim.lsp.enable("unicox")
