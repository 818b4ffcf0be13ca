"""The folder of `lociq secure`: a fleet's roster and keys, and each account's credentials."""

import secrets
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from lociq.common.errors import LociqError
from lociq.common.files import write_atomically
from lociq.deploy import mosquitto
from lociq.deploy.access import write_private, write_public
from lociq.deploy.authority import CertificateAuthority
from lociq.deploy.roster import AccountKind, AccountRoster, RosterEntry
from lociq.deploy.settings_file import dump_settings
from lociq.protocol.topics import checked_name
from lociq.transport.coap import keys
from lociq.transport.coap.address import GatewayAddress
from lociq.transport.endpoints import host_and_port
from lociq.transport.mqtt.broker import Broker

_MAX_CERTIFICATE_NAME = 64


class FleetFolder:
    """`revoke` and `request` only check and note. Nothing is written before `save`."""

    def __init__(self, path: Path, roster: AccountRoster) -> None:
        self.path, self.roster = path, roster
        self.is_new = not self.exists(path)
        self.revoked: dict[str, AccountKind] = {}
        self.added: dict[str, AccountKind] = {}
        self._notifier_password = secrets.token_urlsafe(24)
        if self.is_new:
            self.request("central", AccountKind.CENTRAL)
            self.request("operator", AccountKind.OPERATOR)

    @staticmethod
    def exists(path: Path) -> bool:
        return (path / "fleet.json").exists()

    @property
    def device_list(self) -> Path:
        return self.path / "coap-devices.json"

    def client_folder(self, name: str) -> Path:
        return self.path / "clients" / name

    def kind_of(self, name: str) -> AccountKind | None:
        account = self.roster.accounts.get(name)
        return account.kind if account else self.added.get(name)

    def revoke(self, name: str) -> None:
        if name not in self.roster.accounts:
            raise LociqError(f"this fleet has no account {name!r}; fleet.json lists them")
        account = self.roster.accounts.pop(name)
        self.revoked[name] = account.kind
        if self.roster.certificates and account.kind is not AccountKind.COAP_DEVICE:
            self.roster.revoked_serials.append(account.proof)

    def request(self, name: str, kind: AccountKind) -> None:
        """An account that exists keeps its credentials."""
        known = self.kind_of(checked_name(name, "an account's name"))
        if known and known is not kind:
            changes_link = known.is_device and kind.is_device
            remedy = "revoke it first" if changes_link else f"give the {kind} another name"
            raise LociqError(f"{name} is a {known}'s account; {remedy}")
        if self.roster.certificates and len(self.roster.login(name)) > _MAX_CERTIFICATE_NAME:
            raise LociqError(f"{self.roster.login(name)} is too long for a certificate; shorten it")
        if not known:
            self.added[name] = kind

    def complete(self) -> None:
        """Call after the last `request`: CoAP devices need a gateway."""
        kinds = [*self.added.values(), *(a.kind for a in self.roster.accounts.values())]
        if kinds.count(AccountKind.COAP_DEVICE) > keys.MAX_DEVICES:
            raise LociqError(f"a fleet takes {keys.MAX_DEVICES} CoAP devices; make a second one")
        if AccountKind.COAP_DEVICE in self.added.values() and AccountKind.GATEWAY not in kinds:
            self.request("gateway", AccountKind.GATEWAY)

    def save(self, new_hosts: bool) -> None:
        authority = self._create_authority() if self.is_new else self._authority()
        if new_hosts or not (self.path / "broker/server.key").exists():
            issued = authority.for_broker(self.roster.hosts)
            files = {"server.crt": issued.certificate, "server.key": issued.key}
            write_private(self.path / "broker", files)
        for name in self.revoked:
            shutil.rmtree(self.client_folder(name), ignore_errors=True)
        for name, kind in self.added.items():
            is_coap = kind is AccountKind.COAP_DEVICE
            proof = self._enrol_coap(name) if is_coap else self._enrol_mqtt(name, kind, authority)
            self.roster.accounts[name] = RosterEntry(kind, proof)
        self.roster.save(self.path / "fleet.json")
        if (self.path / "gateway.key").exists():
            self._write_device_list()

    def broker_files(self) -> dict[str, bytes]:
        """All that the broker's configuration names."""
        roster = self.roster
        files = {n: (self.path / "broker" / n).read_bytes() for n in ("server.crt", "server.key")}
        files["acl"] = mosquitto.acl(roster).encode()
        if roster.certificates:
            serials = (int(serial, 16) for serial in roster.revoked_serials)
            files["revoked.crl"] = self._authority().revocation_list(serials)
            files["ca.crt"] = (self.path / "ca.crt").read_bytes()
        else:
            lines = [
                f"{roster.login(name)}:{account.proof}\n"
                for name, account in roster.accounts.items()
                if account.kind is not AccountKind.COAP_DEVICE
            ]
            lines.append(f"{mosquitto.NOTIFIER}:{mosquitto.hashed(self._notifier_password)}\n")
            files["passwords"] = "".join(lines).encode()
        return files

    def notifier(self, scratch: Path) -> Broker:
        """Credentials that last for this run alone. `scratch` is a private, temporary folder."""
        host, port, ca_file = self.roster.hosts[0], self.roster.port, self.path / "ca.crt"
        if not self.roster.certificates:
            return Broker(host, port, True, mosquitto.NOTIFIER, self._notifier_password, ca_file)
        issued = self._authority().for_client(mosquitto.NOTIFIER)
        write_private(scratch, {"notifier.pem": issued.certificate + issued.key})
        return Broker(host, port, True, ca_file=ca_file, cert_file=scratch / "notifier.pem")

    def _create_authority(self) -> CertificateAuthority:
        issued = CertificateAuthority.create()
        self.path.mkdir(parents=True, exist_ok=True)
        self.path.chmod(0o755)  # mosquitto and the gateway must pass through, whatever the umask
        write_atomically(self.path / "ca.key", issued.key, 0o600)
        write_atomically(self.path / "ca.crt", issued.certificate)
        return self._authority()

    def _authority(self) -> CertificateAuthority:
        try:
            return CertificateAuthority.load((self.path / "ca.key").read_bytes())
        except (ValueError, TypeError):
            raise LociqError(f"{self.path}/ca.key is damaged; restore it from a backup") from None

    def _gateway_key(self) -> keys.KeyPair:
        path = self.path / "gateway.key"
        if not (path.exists() or self.device_list.exists()):
            write_atomically(path, keys.KeyPair.generate().dump(), 0o600)
        return keys.KeyPair.load(path)

    def _enrol_coap(self, name: str) -> str:
        """Write the account's folder, and return its proof. So does `_enrol_mqtt`."""
        own = keys.DeviceKeys(name, keys.KeyPair.generate(), self._gateway_key().public)
        gateway = GatewayAddress(self.roster.hosts[0], self.roster.coap_port, Path("coap.key"))
        flags = {"id": name, "broker": str(gateway), "key-file": gateway.key_file.name}
        self._write_client(name, {gateway.key_file.name: own.dump()}, flags)
        return own.own.public.point.hex()

    def _enrol_mqtt(self, name: str, kind: AccountKind, authority: CertificateAuthority) -> str:
        roster = self.roster
        files = {"ca.crt": (self.path / "ca.crt").read_bytes()}
        flags = {"id": name} if kind.is_device else {}
        broker = Broker(roster.hosts[0], roster.port, tls=True)
        flags |= {"broker": str(broker), "prefix": roster.prefix, "ca-file": "ca.crt"}
        if roster.certificates:
            issued = authority.for_client(roster.login(name))
            files |= {"client.crt": issued.certificate, "client.key": issued.key}
            flags |= {"cert-file": "client.crt", "key-file": "client.key"}
            proof = f"{issued.serial:x}"
        else:
            password = secrets.token_urlsafe(24)
            files["password"] = f"{password}\n".encode()
            flags |= {"username": roster.login(name), "password-file": "password"}
            proof = mosquitto.hashed(password)
        if kind is AccountKind.GATEWAY:
            files["gateway.key"] = self._gateway_key().dump()
            flags["listen"] = host_and_port(roster.bind or "0.0.0.0", roster.coap_port)
            flags |= {"gateway-key": "gateway.key", "device-list": str(self.device_list)}
        self._write_client(name, files, flags)
        return proof

    def _write_client(self, name: str, files: dict[str, bytes], flags: Mapping[str, str]) -> None:
        write_private(self.client_folder(name), files | {"settings.toml": dump_settings(flags)})

    def _write_device_list(self) -> None:
        """It holds only public keys, and the gateway's own user must be able to read it."""
        names, accounts = self.roster.named(AccountKind.COAP_DEVICE), self.roster.accounts
        devices = {name: keys.PublicKey(bytes.fromhex(accounts[name].proof)) for name in names}
        revoked = [name for name, kind in self.revoked.items() if kind is AccountKind.COAP_DEVICE]
        with suppress(LociqError, OSError):  # a damaged list is mended by being written anew
            revoked = keys.load_revoked(self.device_list) + revoked
        revoked = [name for name in revoked if name not in accounts][-keys.MAX_DEVICES :]
        write_public(self.device_list, keys.dump_device_list(devices, revoked))
