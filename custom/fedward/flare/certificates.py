"""What certificates say: whose a kit is, when it expires, and who signed a job."""

from datetime import datetime
from pathlib import Path

from cryptography import x509


def identity(kit: Path) -> tuple[str, str]:
    """The name and the organisation in the kit's own certificate."""
    (path,) = (it for it in (kit / "startup/client.crt", kit / "startup/server.crt") if it.exists())
    subject = x509.load_pem_x509_certificate(path.read_bytes()).subject
    name, organisation = (
        "".join(str(it.value) for it in subject.get_attributes_for_oid(oid))
        for oid in (x509.NameOID.COMMON_NAME, x509.NameOID.ORGANIZATION_NAME)
    )
    return name, organisation


def hospital_of(site_dir: Path) -> str | None:
    """The name of the hospital in whose kit a site folder lies."""
    kit = site_dir.resolve().parent
    if not (kit / "startup" / "fed_client.json").exists():
        return None
    name, organisation = identity(kit)
    return name if organisation in ("", name) else f"{name} ({organisation})"


def expiry(kit: Path) -> datetime:
    files = [*kit.glob("startup/*.crt"), kit / "startup" / "rootCA.pem"]
    return min(x509.load_pem_x509_certificate(path.read_bytes()).not_valid_after_utc for path in files)


def submitter_of(app: Path, kit: Path) -> str:
    """Empty unless the signature leads to the kit's root certificate. The job's meta.json is only the server's word."""
    from nvflare.lighter.utils import verify_folder_signature_and_get_signers  # slow to import

    _, signers = verify_folder_signature_and_get_signers(str(app), str(kit / "startup" / "rootCA.pem"))
    return " and ".join(
        f"{name} ({', '.join(filter(None, [organisation, role]))})"
        for name, organisation, role in sorted(signers)
    )
