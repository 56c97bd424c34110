"""Runs code where a crash or a hang can do no harm, holds it against the reference, and times it.

The `sites` where code runs are this machine (`here`), a `command` such as `qemu` or a chip's `runner`, a
`gpu`, and a tracker's `fleet`. A `trial` of a kernel runs in a `worker`, on a `bench`, and ends in one of the
`outcomes`. For a command, `launching` makes a program of a `payload`, and runs it as a `process`.
`verification` tries an instruction alone. Which candidates to try is left to `tuner`.
"""
