from datetime import UTC, datetime, timedelta

import pytest

from fedward.intake.check import check_site
from fedward.protocol.faults import Fault
from fedward.protocol.messages import (
    Check,
    Generate,
    PlannedStudy,
    Store,
    StudyPlan,
    Train,
    TrainGenerator,
    failure,
)
from fedward.protocol.progress import AWAITING_CONSENT, StudyStopped
from fedward.report.run_report import write_report
from fedward.site import consent, ledger, proposals
from fedward.site.classifier_handlers import ClassifierHandlers
from fedward.site.handlers import HANDLERS
from fedward.site.site import Site
from support.federations import SUBMITTER, Tapped, ask, deciding, reviewing, run, undecided
from support.studies import PHANTOMS, SITES, change_site, outcome_of, rows_of, tiny_study

WAITS, DECLINED, BEYOND = map(failure, (Fault.AWAITS_CONSENT, Fault.DECLINED, Fault.BEYOND_APPROVAL))
PLAIN = ("rounds=1", "synthetic.source=none")
CHECK = Check(study=tiny_study())


@pytest.fixture
def site(sites):
    return reviewing({"site-1": sites["site-1"]}).members["site-1"]


def approved(site, request=CHECK, **options):
    assert ask(site, request) == WAITS
    (proposal,) = undecided(site.folder)
    proposals.decide(site.folder, proposal, approve=True, **options)
    return proposal


def test_only_a_code_leaves_until_the_officer_approves_and_again_after_a_withdrawal(cli, site):
    requests = [CHECK, Store(study=tiny_study()), Train(study=tiny_study(), frozen="0" * 64, round=0)]
    assert [ask(site, request) for request in requests] == [WAITS] * 3
    assert not (site.folder / "received").exists()
    said = cli("site", "approve", site.folder)[1]
    words = said.partition("Then: fedward")[2].splitlines()[0].split()
    assert SUBMITTER in said and cli(*words, "--except", "1")[0] == 2
    assert "approved by A. Officer (account" in cli(*words, "--by", "A. Officer")[1]
    assert ask(site, CHECK).kind == "status"
    assert "No study waits" in cli("site", "approve", site.folder)[1]
    assert "is withdrawn by account" in cli(*words, "--withdraw")[1].replace("root (", "")
    assert [ask(site, request) for request in requests] == [DECLINED] * 3


def test_an_approval_binds_to_the_study_its_submitter_the_budget_and_the_cohort(site, exports, browse):
    approved(site)
    assert ask(site, Check(study=tiny_study("federation.deadline=5"))).kind == "status"
    assert ask(Site(site.name, site.folder, submitter="another"), CHECK) == WAITS
    assert ask(site, Check(study=tiny_study("rounds=4"))) == WAITS
    page = browse(proposals.page_of(site.folder, undecided(site.folder)[-1]))
    assert "rounds was 3, now 4" in page.inner_text("#changes")

    settings = (site.folder / "site.yaml").read_text()
    change_site(site.folder, privacy={"epsilon": 4})
    assert ask(site, CHECK) == WAITS
    (site.folder / "site.yaml").write_text(settings.replace(str(exports["site-1"]), str(exports["site-2"])))
    check_site(site.folder)
    assert ask(site, CHECK) == WAITS


def test_an_approval_expires_and_can_be_renewed(site, monkeypatch, cli):
    proposal = approved(site)

    class Later(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(UTC) + timedelta(days=days)

    monkeypatch.setattr(consent, "datetime", Later)
    days = 89
    assert ask(site, CHECK).kind == "status"
    days = 91
    assert ask(site, CHECK) == WAITS and "has expired" in cli("site", "approve", site.folder)[1]
    monkeypatch.setattr(proposals, "datetime", Later)
    cli("site", "approve", site.folder, proposal.id)
    assert ask(site, CHECK).kind == "status"


def test_cutting_a_withdrawal_from_the_ledger_does_not_undo_it(site):
    proposal = approved(site)
    before = (site.folder / ledger.FILE).read_bytes()
    proposals.decide(site.folder, proposal, approve=False)
    (site.folder / ledger.FILE).write_bytes(before)
    assert ask(site, CHECK) == failure(Fault.LEDGER_BROKEN)


def test_one_approval_covers_the_runs_of_a_comparison_and_no_other(site, browse):
    studies = [tiny_study(f"name=run-{n}", f"seed={n}", f"split.fold={n % 3}") for n in range(90)]
    runs = [PlannedStudy(study=study, sites=SITES if study.seed else ("site-2",)) for study in studies]
    proposal = approved(site, Check(study=studies[1], plan=StudyPlan(name="grid", runs=runs)))
    assert all(ask(site, Check(study=study)).kind == "status" for study in studies[1::22])
    assert ask(site, Check(study=studies[0])) == WAITS
    page = browse(proposals.page_of(site.folder, proposal))
    assert "89 runs" in page.inner_text("body") and "\t267\t" in page.inner_text("#leaving")
    assert ledger.read(site.folder).problems == []  # the decision is a long line


def test_the_site_answers_only_what_the_study_needs_and_only_so_often(sites, tmp_path):
    alone, study = {"site-1": sites["site-1"]}, tiny_study(*PLAIN)
    change_site(sites["site-1"], release={"allow": ["classifier_weights", "generator_weights", "metrics"]})
    run(study, federation := reviewing(alone), tmp_path / "out", deciding(alone))
    site, (train,) = federation.members["site-1"], federation.sent("train")
    assert ask(site, train.model_copy(update={"round": 1})) == BEYOND
    assert ask(site, TrainGenerator(study=study, round=0)) == BEYOND
    assert ask(site, Generate(study=study, features="0" * 64, per_class={"site-1": 5})) == BEYOND
    for kind in ("train", "validate", "calibrate", "evaluate"):
        replies = [ask(site, federation.sent(kind)[0]) for _ in range(4)]
        assert [reply == BEYOND for reply in replies] == [False, False, False, True], kind
    proposals.decide(site.folder, proposals.proposals(site.folder)[0], approve=True)
    assert ask(site, train).kind == "update"


@pytest.mark.parametrize(
    "changes",
    [
        ["synthetic.amount=validated", "rounds=2"],
        [*PHANTOMS, "synthetic.amount=validated", "rounds=1"],
        ["harmonisation.method=histogram", "rounds=1"],
        ["synthetic.source=federated", "synthetic.generator.rounds=2", "rounds=1", "evaluation.only=site-2"],
    ],
    ids=lambda changes: changes[0],
)
def test_an_unbroken_study_needs_no_more_answers_than_its_page_says(sites, tmp_path, changes):
    two, study = {name: sites[name] for name in SITES[:2]}, tiny_study(*changes)
    for folder in two.values():
        allow = ["classifier_weights", "generator_weights", "synthetic_images", "metrics"]
        change_site(folder, release={"allow": allow})
    run(study, reviewing(two), tmp_path / "out", deciding(two))
    for name, folder in two.items():
        entries = ledger.read(folder).entries
        assert {entry.note for entry in entries if entry.kind == "failure"} == {"awaits_consent"}
        for handler in HANDLERS.values():
            if counts := handler.counts(study, name):
                assert sum(entry.kind == handler.kind for entry in entries) <= counts.needed


def test_the_server_names_only_those_it_still_waits_for_and_the_model_is_the_same(
    sites, tmp_path, unbroken, monkeypatch
):
    monkeypatch.setattr("fedward.server.invitation.APPROVAL_WAIT_SECONDS", 0.01)
    waits = []

    def one_at_a_time(progress):
        if progress.stage == AWAITING_CONSENT:
            waits.append(progress.waiting_for)
            deciding(sites)(progress.model_copy(update={"waiting_for": progress.waiting_for[:1]}))

    run(tiny_study(), reviewing(sites), tmp_path / "out", one_at_a_time)
    assert waits == [SITES, SITES[1:], SITES[2:]]
    assert outcome_of(tmp_path / "out") == outcome_of(unbroken)


def test_a_site_that_refuses_is_left_out_and_one_that_keeps_its_images_still_trains(sites, tmp_path):
    choices = {"site-2": {"pictures": False}, "site-3": {"approve": False}}
    results = run(tiny_study("rounds=1"), reviewing(sites), tmp_path / "out", deciding(sites, **choices))
    assert tuple(results["rounds"][0]["trained"]) == tuple(results["test"]["sites"]) == SITES[:2]
    assert [share["released"] > 0 for share in results["synthetic"]["sites"].values()] == [True, False]
    assert "site-2 released no synthetic benign or malignant image: it declined" in " ".join(results["notes"])
    assert {entry.kind for entry in ledger.read(sites["site-3"]).entries} == {"failure", "consent"}
    assert not (sites["site-3"] / "received").exists()
    page = write_report(tmp_path / "out").read_text()
    assert "site-3 declined the study, and had no part in it." in page and "Invited, and declined" in page
    # The finished study is found done, whatever the third has decided since.
    proposals.decide(sites["site-3"], proposals.proposals(sites["site-3"])[0], approve=True)
    assert run(tiny_study("rounds=1"), reviewing(sites), tmp_path / "out") == results


def test_a_site_whose_policy_keeps_generators_is_left_out_of_the_generator_alone(sites, tmp_path):
    for name in SITES[:2]:
        allow = ["classifier_weights", "generator_weights", "synthetic_images", "metrics"]
        change_site(sites[name], release={"allow": allow})
    study = tiny_study("rounds=1", "synthetic.source=federated", "synthetic.generator.rounds=1")
    results = run(study, Tapped(sites), tmp_path / "out")
    assert tuple(results["rounds"][0]["trained"]) == SITES
    assert set(results["synthetic"]["sites"]["site-3"]["withheld"].values()) == {"declined"}
    assert {kind for it in ledger.read(sites["site-3"]).entries for kind in it.releases} == {
        "classifier_weights",
        "metrics",
    }


def test_refusals_do_not_lower_the_quorum(sites, tmp_path):
    refusing = deciding(sites, **{name: {"approve": False} for name in SITES[1:]})
    with pytest.raises(StudyStopped, match=r"(?s)needs 2 sites, and has 1.*site-2 has declined") as stop:
        run(tiny_study(), reviewing(sites), tmp_path / "out", refusing)
    assert stop.value.outcome == "failed"


def test_a_site_that_never_decides_is_left_out_at_the_deadline(sites, tmp_path):
    def two_decide(progress):
        deciding(sites)(progress.model_copy(update={"waiting_for": set(progress.waiting_for) - {"site-3"}}))

    study = tiny_study(*PLAIN, "federation.approval_deadline=1.5")
    assert tuple(run(study, reviewing(sites), tmp_path / "out", two_decide)["sites"]) == SITES[:2]


def test_weights_that_were_trained_as_consent_was_withdrawn_stay(sites, tmp_path, monkeypatch):
    train = ClassifierHandlers.train

    def withdraw(self, request):
        update = train(self, request)
        if (self.site.name, request.round) == ("site-3", 1):
            proposals.decide(self.site.folder, proposals.proposals(self.site.folder)[0], approve=False)
        return update

    monkeypatch.setattr(ClassifierHandlers, "train", withdraw)
    results = run(tiny_study(), reviewing(sites), tmp_path / "out", deciding(sites))
    assert [len(record["trained"]) for record in results["rounds"]] == [3, 2, 2]
    assert "site-3 withdrew from the study. Its updates up to round 1 were used" in " ".join(results["notes"])
    kinds = [entry.kind for entry in ledger.read(sites["site-3"]).entries]
    assert set(kinds[kinds.index("update") + 2 :]) == {"consent", "failure"}


def test_the_request_is_one_page_and_says_who_why_whose_what_and_how_long(site, browse):
    study = tiny_study().model_copy(update={"purpose": "To see <b>whether</b> it helps"})
    ask(site, Check(study=study, plan=StudyPlan(name="s", runs=[PlannedStudy(study=study, sites=SITES)])))
    page = browse(proposals.page_of(site.folder, undecided(site.folder)[0]), width=390)
    assert SUBMITTER in page.inner_text("#submitter") and "<b>whether</b>" in page.inner_text("#purpose")
    training = [row["label"] for row in rows_of(site.folder / "cohort.csv") if row["split"] == "train"]
    counts = (len(training), training.count("benign"), training.count("malignant"))
    assert "Training\t{}\t{}\t{}".format(*counts) in page.inner_text("#cohort")
    assert "is private\t3\t6" in page.inner_text("#leaving") and "generator's" not in page.inner_text(
        "#leaving"
    )
    assert "without differential privacy" in page.inner_text("#budget")
    assert "90 days" in page.inner_text("#duration")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.pdf(format="A4").count(b"/Type /Page\n") == 1
