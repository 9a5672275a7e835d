"""MIT's KDC on loopback, with a realm of its own."""

import shutil
from pathlib import Path

from .paths import scratch_dir
from .ports import free_port, release_port
from .process import Process, run, spawn
from .service import Service
from .wait import wait_until

REALM = "SHOP.TEST"


def _tool(name: str) -> str:
    return shutil.which(name) or f"/usr/sbin/{name}"


class Kdc(Service):
    """Its files are readable by all, so that a server can use them."""

    def __init__(self) -> None:
        self.directory = scratch_dir("kdc")
        self.port = free_port()
        self.config = self.directory / "krb5.conf"
        self.log_path = self.directory / "log"
        self._environment = {"KRB5_CONFIG": str(self.config), "KRB5_KDC_PROFILE": str(self.config)}
        self._process: Process | None = None
        self.config.write_text(
            f"""
            [libdefaults]
            default_realm = {REALM}
            dns_lookup_kdc = false
            dns_lookup_realm = false
            dns_canonicalize_hostname = false
            qualify_shortname = ""
            rdns = false
            [realms]
            {REALM} = {{
                kdc = 127.0.0.1:{self.port}
                kdc_listen = 127.0.0.1:{self.port}
                kdc_tcp_listen = 127.0.0.1:{self.port}
                database_name = {self.directory}/principals
                key_stash_file = {self.directory}/stash
            }}
            [logging]
            kdc = FILE:{self.log_path}
        """.replace("\n            ", "\n")
        )
        run([_tool("kdb5_util"), "create", "-s", "-P", "master"], env=self._environment)

    def admin(self, *commands: str) -> None:
        run([_tool("kadmin.local")], env=self._environment, stdin="\n".join([*commands, ""]))

    def keytab(self, name: str, *principals: str) -> Path:
        """Gives each a new key, and makes those that do not exist."""
        path = self.directory / name
        for principal in principals:
            self.admin(f"addprinc -randkey {principal}", f"ktadd -k {path} {principal}")
        path.chmod(0o644)
        return path

    def start(self) -> None:
        variables = [f"{name}={value}" for name, value in self._environment.items()]
        self._process = spawn(["env", *variables, _tool("krb5kdc"), "-n"], self.log_path)
        wait_until(lambda: "commencing" in self.log_path.read_text(), 30, self.log_path.read_text)

    def destroy(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        release_port(self.port)
