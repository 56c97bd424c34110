// Starts `unicox lsp` for .hw files. All that the editor shows, but for the colours, comes from there.

const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = (context) => {
  const files = workspace.createFileSystemWatcher("**/*.{hw,c}");
  context.subscriptions.push(files);
  client = new LanguageClient(
    "unicox",
    { command: workspace.getConfiguration("unicox").get("path"), args: ["lsp"] },
    { documentSelector: [{ language: "hw" }], synchronize: { fileEvents: files } },
  );
  return client.start();
};

exports.deactivate = () => (client?.isRunning() ? client.stop() : undefined);
