import threading
from types import SimpleNamespace

import pytest
import torch

from fedward.site.turns import Turn, place_count


@pytest.mark.parametrize(("device", "gigabytes", "places"), [("cpu", 85, 1), ("cuda", 8, 1), ("auto", 85, 4)])
def test_only_a_large_card_has_places_for_several_sites(sites, monkeypatch, device, gigabytes, places):
    card = SimpleNamespace(total_memory=gigabytes * 10**9)
    answers = {"is_available": True, "device_count": 1, "set_device": None, "get_device_properties": card}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    with (sites["site-1"] / "site.yaml").open("a") as file:
        file.write(f"device: {device}\n")
    assert place_count(sites["site-1"]) == places


def test_a_site_waits_until_one_of_the_places_is_free(tmp_path):
    first, second, third = (Turn(tmp_path / "turn", 2) for _ in range(3))
    working = threading.Event()

    def work():
        with third:
            working.set()

    waiting = threading.Thread(target=work)
    with first:
        with second:
            waiting.start()
            assert not working.wait(0.2)
        assert working.wait(30)
    waiting.join()
