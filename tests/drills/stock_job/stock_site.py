"""A site for stock FedAvg that adds one to every weight, so the right model after n rounds is all n."""

from drill_fault import spoil
from nvflare.apis.executor import Executor
from nvflare.app_common.abstract.fl_model import FLModel
from nvflare.app_common.utils.fl_model_utils import FLModelUtils


class AddOne(Executor):
    def execute(self, task_name, shareable, fl_ctx, abort_signal):
        model = FLModelUtils.from_shareable(shareable)
        weights = {name: value + 1 for name, value in model.params.items()}
        weights, count = spoil(fl_ctx.get_identity_name(), model.current_round, weights, 10)
        return FLModelUtils.to_shareable(FLModel(params=weights, meta={"NUM_STEPS_CURRENT_ROUND": count}))
