"""Runs a pod's own command, environment and mounted secrets as a plain process.

A volume becomes a folder, and a Service's name becomes the loopback address.
"""

import base64
import os
import re
import sys
from pathlib import Path

from dask.utils import parse_bytes


class Pod:
    def __init__(self, spec, folder, address, objects):
        """`objects` has the namespace's secrets, configmaps and services, by kind and name."""
        (self.container,), self.address, self._objects = spec["containers"], address, objects
        volumes, self._mounts = {volume["name"]: volume for volume in spec["volumes"]}, {}
        for mount in self.container["volumeMounts"]:
            place = self._mounts[mount["mountPath"]] = folder / mount["name"]
            place.mkdir(parents=True, exist_ok=True)
            for name, content in self._files(volumes[mount["name"]]).items():
                (place / name).write_text(content)
        self.log = folder / "log"
        self.environment = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
        self.environment |= {
            each["name"]: self._local(self._value(each)) for each in self.container.get("env", ())
        }
        self.environment["AWS_EC2_METADATA_DISABLED"] = "true"
        words = map(self._local, self.container["command"] + self.container["args"])
        self.command = [
            re.sub(r"\$\((\w+)\)", lambda found: self.environment[found[1]], word) for word in words
        ]

    def url(self, port, path=""):
        (number,) = (
            each["containerPort"] for each in self.container["ports"] if each["name"] == port
        )
        return f"http://{self.address}:{number}{path}"

    def probes(self):
        checks = (
            value["httpGet"] for name, value in self.container.items() if name.endswith("Probe")
        )
        return [self.url(check["port"], check["path"]) for check in checks]

    def _secret(self, name):
        return {
            key: base64.b64decode(value).decode()
            for key, value in self._objects["secrets"][name]["data"].items()
        }

    def _files(self, volume):
        if "secret" in volume:
            return self._secret(volume["secret"]["secretName"])
        return (
            self._objects["configmaps"][volume["configMap"]["name"]]["data"]
            if "configMap" in volume
            else {}
        )

    def _value(self, variable):
        match variable.get("valueFrom"):
            case {"secretKeyRef": {"name": name, "key": key}}:
                return self._secret(name)[key]
            case {"fieldRef": {"fieldPath": "status.podIP"}}:
                return self.address
            case {"resourceFieldRef": {"resource": resource}}:
                limit = self.container["resources"]["limits"][resource.removeprefix("limits.")]
                return str(parse_bytes(limit))
        return variable["value"]

    def _local(self, text):
        for name in self._objects["services"]:
            text = text.replace(f"//{name}:", "//127.0.0.1:")
        mounts = "|".join(map(re.escape, self._mounts))
        return re.sub(
            rf"(?:^|(?<==))({mounts})(?=/|$)", lambda found: str(self._mounts[found[1]]), text
        )
