"""Stands in for a container engine: runs the Dockerfile's steps, and its result, in roots that debootstrap made."""

import contextlib
import fnmatch
import json
import os
import shlex
import shutil
import string
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from harness import REPOSITORY

CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
# What saves a second build its downloads and most of its compiling.
CACHING = {"CONDA_PKGS_DIRS": "/root/.cache/conda", "CCACHE_COMPILERCHECK": "content"}
MOUNTS = """
    mount -t proc proc proc && mount -t sysfs -o ro sysfs sys
    while [ "$1" != -- ]; do mount --bind "$1" ".$2" && shift 2; done
    shift && exec "$@"
"""


@dataclass
class Image:
    root: Path
    variables: dict = field(default_factory=lambda: {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin", "HOME": "/root"})
    user: str = "root"
    folder: str = "/"
    entrypoint: list = field(default_factory=list)
    health_check: list = field(default_factory=list)

    def path(self, inside):
        return self.root / Path(self.folder, inside).relative_to("/")

    def start(self, command, variables=(), mounts=(), privileges=(), **popen):
        """Runs the command as process 1, with nothing of the host's but its kernel and network."""
        for _, target in mounts:
            self.path(target).mkdir(parents=True, exist_ok=True)
        accounts = [line.split(":") for line in self.path("/etc/passwd").read_text().splitlines()]
        ((uid, gid),) = [account[2:4] for account in accounts if self.user in (account[0], account[2])]
        settings = [f"{name}={value}" for name, value in (self.variables | dict(variables)).items()]
        words = ["unshare", "--mount", "--pid", "--kill-child", "sh", "-ec", MOUNTS, "sh"]
        words += [*(path for mount in mounts for path in mount), "--", "chroot", "."]
        words += ["setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups", "--pdeathsig=KILL", *privileges]
        words += ["env", "--ignore-environment", f"--chdir={self.folder}", *settings, *command]
        return subprocess.Popen(words, cwd=self.root, **popen)


def base_image(name, root, cache):
    """Debian's essential packages, and what the named image adds that a build can use."""
    debian = cache / "debian"
    if not debian.exists():
        draft = cache / "debian-draft"
        shutil.rmtree(draft, ignore_errors=True)
        subprocess.run(["debootstrap", "--variant=minbase", "bookworm", draft], check=True)
        draft.rename(debian)
    subprocess.run(["cp", "--archive", debian, root], check=True)
    image = Image(root)
    if name != "debian:12-slim":
        assert name == "mambaorg/micromamba:2", f"nothing stands in for {name}"
        assert shutil.which("micromamba"), "this needs micromamba on PATH"
        shutil.copy(shutil.which("micromamba"), image.path("/usr/local/bin"))
        image.path(CERTIFICATES).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CERTIFICATES, image.path(CERTIFICATES))
        image.variables |= {"MAMBA_ROOT_PREFIX": "/opt/conda", "SSL_CERT_FILE": CERTIFICATES, "PIP_CERT": CERTIFICATES}
    return image


def ignored(folder, names):
    patterns = (REPOSITORY / ".dockerignore").read_text().split()
    paths = {name: str(Path(folder, name).relative_to(REPOSITORY)) for name in names}
    return [name for name, path in paths.items() if any(fnmatch.fnmatch(path, each) for each in patterns)]


def build(folder, cache):
    """Gives the stages by name, the last as "". An instruction that this does not know is an error."""
    stages = {}
    (cache / "home").mkdir(parents=True, exist_ok=True)
    for line in (REPOSITORY / "Dockerfile").read_text().replace("\\\n", "").splitlines():
        rest = line.partition(" ")[2]
        match shlex.split(line, comments=True):
            case [] | ["EXPOSE" | "VOLUME", *_]:
                pass
            case ["FROM", base, *alias]:
                name = alias[-1] if alias else ""
                image = stages[name] = base_image(base, folder / f"stage-{len(stages)}", cache)
            case ["USER", user]:
                image.user = user
            case ["WORKDIR", path]:
                image.path(path).mkdir(parents=True, exist_ok=True)
                image.folder = path
            case ["COPY", ".", target]:
                shutil.copytree(REPOSITORY, image.path(target), symlinks=True, ignore=ignored, dirs_exist_ok=True)
            case ["COPY", option, source, target] if option.startswith("--from="):
                image.path(target).parent.mkdir(parents=True, exist_ok=True)
                origin = stages[option.removeprefix("--from=")].path(source)
                subprocess.run(["cp", "--archive", "--no-target-directory", origin, image.path(target)], check=True)
            case ["ENV", *settings]:
                image.variables |= dict(
                    string.Template(each).substitute(image.variables).split("=", 1) for each in settings
                )
            case ["RUN", *_]:
                assert image.start(["sh", "-c", rest], CACHING, [(cache / "home", "/root/.cache")]).wait() == 0, line
            case ["HEALTHCHECK", *_]:
                image.health_check = json.loads(rest.partition("CMD ")[2])
            case ["ENTRYPOINT", *_]:
                image.entrypoint = json.loads(rest)
            case _:
                raise NotImplementedError(line)
    return stages


@contextlib.contextmanager
def private_network():
    """The image listens on every interface, so what this thread starts meanwhile has only a loopback of its own."""
    with Path("/proc/thread-self/ns/net").open() as original:
        os.unshare(os.CLONE_NEWNET)
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            os.setns(original, os.CLONE_NEWNET)
