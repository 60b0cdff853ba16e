"""For stock FedAvg: 28 MB of weights, and a site that sends them straight back."""

import torch
from nvflare.apis.executor import Executor
from nvflare.app_common.abstract.fl_model import FLModel
from nvflare.app_common.utils.fl_model_utils import FLModelUtils
from stamps import stamp


class Weights(torch.nn.Module):
    def __init__(self):
        super().__init__()
        for at in range(100):
            self.register_buffer(f"tensor{at}", torch.randn(70_000))


class Echo(Executor):
    def execute(self, task_name, shareable, fl_ctx, abort_signal):
        stamp(fl_ctx.get_identity_name())
        return FLModelUtils.to_shareable(FLModel(params=FLModelUtils.from_shareable(shareable).params))
