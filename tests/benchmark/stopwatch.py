"""Runs inside a machine, so that entering it is not timed. Reads one JSON task, and prints what it measured."""

import fcntl
import json
import os
import pty
import select
import signal
import struct
import sys
import termios
import time

PATIENCE = 600


def to_the_end(argv):
    began = time.perf_counter()
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    _, status, usage = os.wait4(os.posix_spawnp(argv[0], argv, os.environ, file_actions=quiet), 0)
    seconds = time.perf_counter() - began
    return {"seconds": seconds, "megabytes": usage.ru_maxrss * 1024 / 10**6, "code": os.waitstatus_to_exitcode(status)}


def on_a_terminal(argv, script):
    """Each line of the script presses keys, and times the wait for a text. Without a text, any drawing ends it."""
    began, waits = time.perf_counter(), []
    pid, terminal = pty.fork()
    if not pid:
        fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 80, 0, 0))
        os.execvpe(argv[0], argv, {**os.environ, "TERM": "xterm-256color"})
    for keys, text, pause in script:
        if keys:
            began = time.perf_counter()
            os.write(terminal, keys.encode())
        drawn = b""
        while not drawn or text.encode() not in drawn:
            assert select.select([terminal], [], [], PATIENCE)[0], f"{text!r} never appeared: {drawn[-2000:]}"
            drawn = drawn[-2000:] + os.read(terminal, 2**16)
        waits.append(time.perf_counter() - began)
        until = time.perf_counter() + pause
        while (left := until - time.perf_counter()) > 0:
            if select.select([terminal], [], [], left)[0]:
                os.read(terminal, 2**16)
    with open(f"/proc/{pid}/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    os.kill(pid, signal.SIGKILL)
    return {"seconds": waits[-1], "megabytes": peak * 1024 / 10**6, "code": 0, "waits": waits}


task = json.load(sys.stdin)
json.dump(on_a_terminal(**task) if "script" in task else to_the_end(**task), sys.stdout)
