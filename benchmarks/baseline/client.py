"""A site of the baseline: FLARE's Client API, torchvision's loader and the paper's FedProx recipe, untuned."""

import json
import sys
import time
from pathlib import Path

import nvflare.client as flare
import torch
from network import Network, auc, loader


def main(folder: Path, rounds: int) -> None:
    flare.init()
    site = flare.get_site_name()
    training, validation = (loader(folder / site / split) for split in ("train", "validation"))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = Network().to(device)
    torch.manual_seed(0)
    while flare.is_running():
        received = flare.receive()
        done = received.current_round
        model.load_state_dict(received.params)
        score = auc(model, validation)
        with (folder / f"{site}.jsonl").open("a") as log:
            log.write(json.dumps({"auc": score, "time": time.time()}) + "\n")  # FLARE takes over print
        torch.save(received.params, folder / site / f"after-{done}.pt")
        if done < rounds:  # the last visit only validates
            # The paper divides the rate by ten every 30 of 100 rounds. A run of 30 does so once, at 20.
            rate = 1e-3 * 0.1 ** (done // (30 if rounds > 30 else 20))
            optimiser = torch.optim.AdamW(model.parameters(), lr=rate)
            anchors = [parameter.detach().clone() for parameter in model.parameters()]
            model.train()
            for images, labels in training:
                logits = model(images.to(device))
                loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels.to(logits))
                drift = sum((p - a).square().sum() for p, a in zip(model.parameters(), anchors, strict=True))
                optimiser.zero_grad()
                (loss + 0.03 / 2 * drift).backward()
                optimiser.step()
        weights = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
        flare.send(flare.FLModel(params=weights, meta={"NUM_STEPS_CURRENT_ROUND": len(training.dataset)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
