"""Stand-ins for a board and a phone: a real sshd and a real adbd, each in namespaces of its own.

Neither can be reached from a network. sshd serves one connection on a pipe. adbd gives anyone a root shell, so it has
only a loopback of its own, which the adb server shares, and it is denied vsock, which namespaces do not confine.
"""

import os
import pwd
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from support import ROOT, missing

SERVERS = ROOT / ".venv/servers"
NO_VSOCK = """
#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>
int socket(int family, int type, int protocol) {
    return family == AF_VSOCK ? (errno = EAFNOSUPPORT, -1) : syscall(SYS_socket, family, type, protocol);
}
"""
ASKS_FOR_VSOCK = "import ctypes, sys; sys.exit(ctypes.CDLL(None).socket(40, 1, 0) != -1)"


def server(name, path, *options):
    """The command for a program that is unpacked, with its own libraries, and not installed."""
    libraries = SERVERS / name / "usr/lib/x86_64-linux-gnu"
    if not (SERVERS / name / path).exists():
        missing(f"{name}, which scripts/test unpacks")
    loader = [f"{libraries}/ld-linux-x86-64.so.2", "--library-path", f"{libraries}:{libraries}/android"]
    return shlex.join([*loader, *options, str(SERVERS / name / path)])


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def wait_until(condition, seconds=30):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.05)


class Machine:
    """`home` is its user's, `classes` is its /sys/class, and `prelude` is a script that it runs as it starts."""

    def __init__(self, folder, *tools):
        if not all(map(shutil.which, ["unshare", *tools])):
            missing(", ".join(tools))
        if subprocess.run(["unshare", "-mnu", "true"], capture_output=True).returncode:
            missing("the right to make namespaces")
        self.folder, self.home, self.classes, self.prelude = (
            folder / each for each in ("", "home", "class", "prelude")
        )
        self.home.mkdir(), self.classes.mkdir(), self.prelude.touch()
        (folder / "passwd").write_text(f"root:*:0:0::{self.home}:/bin/sh\nsshd:*:901:65534::/run/sshd:/bin/false\n")
        self.shared_cache = (
            f"XDG_CACHE_HOME={os.environ.get('XDG_CACHE_HOME') or Path(pwd.getpwuid(0).pw_dir, '.cache')}"
        )
        """For `--device-env`, so that drivers find the kernels that other tests have compiled."""
        self._boot = f"""set -e; cd {folder}; echo {self.name} > /proc/sys/kernel/hostname; unset XDG_CACHE_HOME
            mount --bind passwd /etc/passwd; mount --bind class /sys/class; mount -t tmpfs run /run; . ./prelude"""

    def show(self, path, text):
        (self.classes / path).parent.mkdir(parents=True, exist_ok=True)
        (self.classes / path).with_suffix(".new").write_text(f"{text}\n")
        (self.classes / path).with_suffix(".new").replace(self.classes / path)

    def agents(self):
        listed = psutil.process_iter(["cmdline"])
        return [each for each in listed if each.info["cmdline"] and each.info["cmdline"][0].startswith(str(self.home))]

    def leftovers(self):
        return [*self.agents(), *self.home.glob(".cache/nnbench/device/scratch-*")]


class Board(Machine):
    name, url = "board", "ssh://root@Board-1"

    def __init__(self, folder):
        super().__init__(folder, "ssh")
        for key in ("host_key", "key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        settings = f"HostKey {folder}/host_key\nAuthorizedKeysFile {folder}/key.pub\nStrictModes no\nLogLevel QUIET\n"
        (folder / "sshd_config").write_text(settings)
        sshd = f"{server('sshd', 'usr/sbin/sshd')} -i -e -f {folder}/sshd_config"
        serve = script(folder / "serve", f"{self._boot}\nmkdir /run/sshd; exec {sshd}")
        (folder / "known").write_text(f"board-1 {(folder / 'host_key.pub').read_text()}")
        (folder / "config").write_text(
            f"Host Board-1\nProxyCommand unshare -mnu {serve}\nIdentityFile {folder}/key\n"
            f"Host *\nProxyCommand false\nIdentitiesOnly yes\nUserKnownHostsFile {folder}/known\n"
        )
        (folder / "bin").mkdir()
        script(folder / "bin/ssh", f'exec {shutil.which("ssh")} -F {folder}/config "$@"')
        self.environment = {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}

    def servers(self):
        """sshd changes its command line, but it is a child of the client."""
        listed = psutil.process_iter(["cmdline"])
        clients = (each for each in listed if f"{self.folder}/config" in (each.info["cmdline"] or ()))
        return [child for each in clients for child in each.children(recursive=True) if child.name().startswith("ld-")]

    def start(self):
        """Each connection starts a server."""

    def stop(self):
        for each in self.servers():
            with suppress(psutil.Error):
                each.kill()


class Phone(Machine):
    name, url = "phone", "adb://emulator-5554"

    def __init__(self, folder):
        super().__init__(folder, "adb", "ip", "cc")
        guard = folder / "no_vsock.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", guard], input=NO_VSOCK, text=True, check=True)
        subprocess.run([sys.executable, "-c", ASKS_FOR_VSOCK], env={"LD_PRELOAD": str(guard)}, check=True)
        adbd = server("adbd", "usr/lib/android-sdk/platform-tools/adbd", "--preload", str(guard))
        socket = f"localfilesystem:{folder}/adb"
        self.environment = {"ADB_SERVER_SOCKET": socket}
        self._script = script(
            folder / "boot",
            f"""{self._boot}
            ip link set lo up; export HOME={self.home}
            ADBD_PORT=5555 {adbd} &
            until ss -Hlt | grep -q 5555; do sleep 0.05; done
            adb -L {socket} nodaemon server""",
        )
        self.start()

    def start(self):
        (self.folder / "adb").unlink(missing_ok=True)
        command = ["unshare", "-mnup", "--mount-proc", "--kill-child", self._script]
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_until((self.folder / "adb").exists)  # or the client would start a server of its own
        subprocess.run(["adb", "wait-for-device"], env=os.environ | self.environment, timeout=30, check=True)

    def servers(self):
        inside = psutil.Process(self._process.pid).children(recursive=True)
        return [each for each in inside if "--preload" in each.cmdline()]

    def stop(self):
        self._process.kill()
        self._process.wait()
