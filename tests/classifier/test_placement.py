import pytest
import torch

from fedward.classifier.placement import is_gpu_error
from fedward.config.site_settings import load_site_config
from fedward.errors import InputError
from fedward.protocol.faults import Fault
from fedward.protocol.messages import Check, failure
from fedward.site.site import Site
from support.federations import ask
from support.studies import tiny_study


def check_with(device, folder):
    with (folder / "site.yaml").open("a") as file:
        file.write(f"\ndevice: {device}\n")
    site = Site("a", folder)
    return ask(site, Check(study=tiny_study())), site


@pytest.mark.parametrize(("setting", "chosen"), [("auto", "cuda"), ("CPU", "cpu"), ("cuda:1", "cuda:1")])
def test_a_site_chooses_its_device_without_a_new_check(sites, monkeypatch, setting, chosen):
    for name, answer in {"is_available": True, "device_count": 2, "set_device": None}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    reply, site = check_with(setting, sites["site-1"])
    assert (reply.kind, site._current.device) == ("status", torch.device(chosen))


def test_a_missing_card_or_an_unknown_word_is_told_before_any_work(sites):
    assert check_with("cuda:99", sites["site-1"])[0] == failure(Fault.NO_DEVICE)
    assert check_with("gpu", sites["site-2"])[0] == failure(Fault.NO_CONFIG)
    with pytest.raises(InputError, match="give auto, cpu or cuda"):
        load_site_config(sites["site-2"])


def test_lack_of_memory_is_not_taken_for_a_failed_card():
    assert is_gpu_error(RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"))
    assert not is_gpu_error(torch.OutOfMemoryError("CUDA out of memory."))
    assert not is_gpu_error(ValueError("CUDA.png is damaged"))
