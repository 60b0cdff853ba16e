"""The check before round one, which lasts until each hospital's officer has approved or declined the study."""

import time
from collections.abc import Callable, Sequence

from fedward.config.study import StudyConfig
from fedward.protocol.faults import Fault
from fedward.protocol.messages import Check, Federation, Reply, StudyPlan, failure
from fedward.protocol.progress import AWAITING_CONSENT, CHECKING, Progress, ProgressCallback

# Starting Python and receiving frozen weights take time that a short round's deadline does not allow for.
MIN_SETUP_DEADLINE = 300.0
# How long a site holds a request while it awaits approval. Each one that runs out costs a line in its ledger.
APPROVAL_WAIT_SECONDS = 600.0
UNDECIDED, DECLINED = failure(Fault.AWAITS_CONSENT), failure(Fault.DECLINED)
AWAY = [failure(fault) for fault in (Fault.ABSENT, Fault.LATE, Fault.CRASHED)]


def invite(
    federation: Federation,
    study: StudyConfig,
    sites: Sequence[str],
    plan: StudyPlan,
    report: ProgressCallback,
    *,
    is_settled: Callable[[dict[str, Reply]], bool],
) -> dict[str, Reply]:
    """Each site's last reply, once none is undecided, the replies settle the matter, or the deadline has passed."""
    ends, check = time.monotonic() + study.federation.approval_deadline, Check(study=study, plan=plan)
    replies = federation.ask(check, sites=sites, deadline=MIN_SETUP_DEADLINE)

    def ask_again(asked: Sequence[str], wait: float) -> None:
        """An officer may take days, so a hospital that is away meanwhile keeps its last word."""
        request = check.model_copy(update={"wait": wait})
        answers = federation.ask(request, sites=asked, deadline=MIN_SETUP_DEADLINE + wait)
        away = [site for site, reply in answers.items() if reply in AWAY]
        replies.update({site: reply for site, reply in answers.items() if site not in away})
        if away:
            time.sleep(1)

    while waiting := tuple(site for site in sites if replies[site] == UNDECIDED):
        if is_settled(replies) or (left := ends - time.monotonic()) <= 0:
            break
        report(Progress(stage=AWAITING_CONSENT, waiting_for=waiting))
        ask_again(waiting, min(left, APPROVAL_WAIT_SECONDS))
        if (
            UNDECIDED not in replies.values()
        ):  # those who decided early may have changed their minds or their data
            report(Progress(stage=CHECKING))
            ask_again(sites, 0)
    return replies
