import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedward.site import ledger
from support.studies import results_of


def filled(folder, count=4):
    for number in range(count):
        ledger.record(
            folder, study="s", kind="update", blob=bytes([number]), releases=("classifier_weights",)
        )
    return (folder / ledger.FILE).read_bytes().splitlines(keepends=True)


def test_a_crash_in_an_entry_or_before_its_seal_is_not_tampering(tmp_path):
    filled(tmp_path, 1)
    seal = (tmp_path / ledger.SEAL_FILE).read_bytes()
    lines = filled(tmp_path, 1)
    (tmp_path / ledger.SEAL_FILE).write_bytes(seal)
    (tmp_path / ledger.FILE).write_bytes(b"".join(lines) + b'{"format_ver')
    assert ledger.read(tmp_path).problems == []
    filled(tmp_path, 1)
    assert (len(ledger.read(tmp_path).entries), ledger.read(tmp_path).problems) == (3, [])


TAMPERINGS = {
    "first removed": lambda lines: lines[1:],
    "last removed": lambda lines: lines[:-1],
    "all removed": lambda lines: [],
    "swapped": lambda lines: [lines[0], lines[2], lines[1], lines[3]],
    "last edited": lambda lines: [*lines[:-1], lines[-1].replace(b"update", b"scores")],
}


@pytest.mark.parametrize("name", [*TAMPERINGS, "seal removed"])
def test_tampering_shows_and_later_entries_do_not_hide_it(tmp_path, name):
    (tmp_path / ledger.FILE).write_bytes(b"".join(TAMPERINGS.get(name, list)(filled(tmp_path))))
    if name == "seal removed":
        (tmp_path / ledger.SEAL_FILE).unlink()
    assert ledger.read(tmp_path).problems
    filled(tmp_path, 2)
    assert ledger.read(tmp_path).problems


@given(data=st.data())
def test_any_changed_byte_shows(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("ledger")
    content = bytearray(b"".join(filled(folder, 2)))
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    (folder / ledger.FILE).write_bytes(content)
    assert ledger.read(folder).problems


def test_the_command_verifies_and_a_noted_seal_exposes_a_whole_rewrite(cli, sites, browse):
    site = sites["site-1"]
    filled(site)
    ledger.record(
        site, study="<b>x</b>", kind="samples", blob=b"12", releases=("synthetic_images",), images=7
    )
    status, said = cli("site", "ledger", site)
    assert (status, "5 replies, 6 bytes, 7 synthetic images" in said) == (0, True)
    page = browse(site / "ledger.html", width=390)
    assert "intact" in page.inner_text("#verdict") and "Study <b>x</b>" in page.inner_text("body")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    seal = said.partition("Seal: ")[2][:64]
    filled(site)
    assert cli("site", "ledger", site, "--seal", seal)[0] == 0
    for path in site.glob("ledger*"):
        path.unlink()
    filled(site)
    status, said = cli("site", "ledger", site, "--seal", seal)
    assert (
        status,
        "rewritten" in said,
        "altered" in browse(site / "ledger.html").inner_text("#verdict"),
    ) == (1, True, True)


def test_the_page_counts_images_that_nobody_reviewed(cli, unbroken, browse):
    site = unbroken.parent / "sites" / "site-1"
    assert cli("site", "ledger", site)[0] == 0
    released = results_of(unbroken)["synthetic"]["sites"]["site-1"]["released"]
    assert (
        browse(site / "ledger.html")
        .inner_text("#unreviewed")
        .startswith(f"{released} synthetic images left without")
    )
