"""The API server's answers to an eviction, and how many evictions it gets at once."""

import json
import threading
import time
from copy import replace
from datetime import UTC, datetime, timedelta

import pytest

from sandbox import wait_for
from sandbox.kube.paths import item
from shared.adapters.kube import eviction_queue
from shared.model.kube_objects import Pod
from tests.shared.adapters.server import Answer

ACCEPTED = Answer(201, {"kind": "Status", "status": "Success"})
CAUSE = {"reason": "DisruptionBudget", "message": "The disruption budget web needs 2 healthy pods"}
BUDGET = Answer(429, {"kind": "Status", "code": 429, "details": {"causes": [CAUSE]}})


def overloaded(seconds):
    return Answer(429, "Too many requests, please try again later.", {"Retry-After": str(seconds)})


def pods(count):
    return [(Pod(namespace="shop", name=f"web-{n}", uid=f"uid-{n}"), 30) for n in range(count)]


def test_a_budgets_refusal_is_reported_and_an_overloaded_server_is_waited_for(serve):
    answers, times = iter([BUDGET, overloaded(1), ACCEPTED]), []
    server = serve(lambda _: times.append(time.monotonic()) or next(answers))
    kube = server.kube()

    (first,), (second,) = kube.evict(pods(1), 60), kube.evict(pods(1), 60)

    assert (first.outcome, first.detail, first.retry_after) == ("budget", CAUSE["message"], 0)
    assert second.outcome == "accepted"
    assert times[2] - times[1] >= 1
    request = server.requests[-1]
    assert request.path == "/api/v1/namespaces/shop/pods/web-0/eviction"
    options = json.loads(request.body)["deleteOptions"]
    assert options == {"gracePeriodSeconds": 30, "preconditions": {"uid": "uid-0"}}


def test_a_long_retry_after_is_reported_as_throttling_and_binds_every_pod_with_no_deadline(serve):
    server = serve(lambda _: overloaded(600))

    answers = server.kube(parallel=1).evict(pods(3), 60)

    assert [answer.outcome for answer in answers] == ["throttled"] * 3
    assert all(answer.retry_after > 500 for answer in answers)
    assert len(server.requests) == 1


def test_a_hanging_server_cannot_keep_a_pass_beyond_its_deadline(serve):
    server = serve(lambda _: server.closing.wait() and ACCEPTED)

    answers = server.kube(parallel=1).evict(pods(1000), 0.5)  # one by one, these would take hours

    assert {answer.outcome for answer in answers} <= {"error", "throttled"}
    assert len(server.requests) <= 1


def test_one_hanging_eviction_holds_up_no_other(serve):
    others_done = threading.Event()

    def answer(request):
        if "/web-0/" in request.path:
            others_done.wait(60)
        elif len(server.requests) == 10:
            others_done.set()
        return ACCEPTED

    server = serve(answer)

    answers = server.kube(parallel=2).evict(pods(10), 60)

    assert [answer.outcome for answer in answers] == ["accepted"] * 10


def test_evictions_run_in_parallel_up_to_one_bound_for_the_whole_cluster(serve):
    together, active, seen = threading.Barrier(4, timeout=60), set(), []

    def answer(request):
        active.add(request.path)
        together.wait()  # passes only when four are open at once
        time.sleep(0.02)
        seen.append(len(active))
        active.remove(request.path)
        return ACCEPTED

    kube, wanted = serve(answer).kube(parallel=4), pods(24)
    other_node = threading.Thread(target=kube.evict, args=(wanted[12:], 60))

    other_node.start()
    answers = kube.evict(wanted[:12], 60)
    other_node.join()

    assert {answer.outcome for answer in answers} == {"accepted"}
    assert (len(seen), max(seen)) == (24, 4)


def test_one_long_retry_after_does_not_stop_the_other_evictions_of_a_preempt(serve):
    server = serve(lambda request: overloaded(600) if "/web-0/" in request.path else ACCEPTED)
    deadline = datetime.now(UTC) + timedelta(minutes=5)

    first, *others = server.kube(parallel=1).evict(pods(3), 60, deadline)

    assert [answer.outcome for answer in others] == ["accepted"] * 2
    assert first.outcome == "throttled"
    assert first.retry_after <= 150  # so it too is tried again before the VM goes


WEBHOOK = 'admission webhook "drain-cleaner.strimzi.io" denied the request: it will be rolled'
POLICY = "ValidatingAdmissionPolicy 'keep' with binding 'keep' denied request: not today"
FORBIDDEN = 'pods "web-0" is forbidden: '


@pytest.mark.parametrize(
    ("code", "lead_in", "words"),
    [
        *((code, "", WEBHOOK) for code in (400, 403, 404, 409, 422, 429, 500)),
        (400, "", 'admission webhook "keep.example.com" denied the request without explanation'),
        (403, FORBIDDEN, POLICY),
        (422, FORBIDDEN, POLICY),
        (403, "", f"{FORBIDDEN}unable to create new content in namespace shop"),
    ],
)
def test_a_denial_is_told_in_its_own_words_and_holds_up_no_other_pod(serve, code, lead_in, words):
    denied = Answer(code, {"kind": "Status", "code": code, "message": lead_in + words})
    server = serve(lambda request: denied if "web-0" in request.path else ACCEPTED)

    answers = server.kube(parallel=1).evict(pods(3), 60)

    assert [answer.outcome for answer in answers] == ["denied", "accepted", "accepted"]
    assert (answers[0].detail, len(server.requests)) == (words, 3)


@pytest.mark.parametrize(
    ("code", "message", "outcome"),
    [
        (500, 'Internal error occurred: failed calling webhook "keep.example.com": EOF', "error"),
        (403, f'{FORBIDDEN}User "app" cannot create resource "pods/eviction"', "error"),
        (409, 'poddisruptionbudgets.policy "web": the object has been modified', "error"),
        (409, "Precondition failed: UID in precondition: uid-0, UID in object meta: 1", "gone"),
        (409, "the UID in the precondition (uid-0) does not match the UID in record (1)", "gone"),
        (404, 'pods "web-0" not found', "gone"),
    ],
)
def test_other_refusals_are_errors_unless_the_pod_has_gone(serve, code, message, outcome):
    server = serve(lambda _: Answer(code, {"kind": "Status", "code": code, "message": message}))

    (answer,) = server.kube().evict(pods(1), 60)

    assert (answer.outcome, "azd provision" in answer.detail) == (outcome, code == 403)


def test_pods_with_no_budget_use_the_places_that_one_budgets_pods_may_not(serve, monkeypatch):
    monkeypatch.setattr(eviction_queue, "_READ_WAIT", 60)
    budget = {
        "metadata": {"namespace": "shop", "name": "db"},
        "spec": {"selector": {"matchLabels": {"app": "db"}}},
    }
    wanted = [(replace(pod, labels={"app": "db"}), 30) for pod, _ in pods(20)] + pods(24)[20:]
    together, guarded_in_flight = threading.Barrier(4, timeout=60), []
    others_done = threading.Event()

    def answer(request):
        if request.method == "GET":
            return Answer(200, {"metadata": {}, "items": [budget]})
        if int(request.path.split("/")[-2].removeprefix("web-")) >= 20:
            together.wait()
            others_done.set()
        elif not others_done.is_set():
            guarded_in_flight.append(request)
            others_done.wait(60)
        return ACCEPTED

    answers = serve(answer).kube(parallel=16).evict(wanted, 60)

    assert {answer.outcome for answer in answers} == {"accepted"}
    assert len(guarded_in_flight) <= eviction_queue.PER_BUDGET


@pytest.mark.parametrize("budgets", ["none", "refused", "hanging"])
def test_no_pod_takes_turns_for_a_budget_that_is_not_known(serve, budgets):
    together = threading.Barrier(16, timeout=60)

    def answer(request):
        if request.method == "POST":
            together.wait()  # passes only when all are in flight
            return ACCEPTED
        if budgets == "hanging":
            server.closing.wait()
        return Answer(500 if budgets == "refused" else 200, {"metadata": {}, "items": []})

    server = serve(answer)

    answers = server.kube(parallel=16).evict(pods(16), 60)

    assert {answer.outcome for answer in answers} == {"accepted"}


def test_the_nearest_deadline_goes_first_and_one_that_has_passed_goes_last(serve):
    free = threading.Event()
    server = serve(lambda _: free.wait(60) and ACCEPTED)
    kube, now = server.kube(parallel=1), datetime.now(UTC)
    first, *waiting = pods(6)
    minutes = [10, None, -1, 2, 5]

    def evict(pod, deadline=None):
        (thread := threading.Thread(target=kube.evict, args=([pod], 60, deadline))).start()
        return thread

    threads = [evict(first)]
    wait_for(lambda: server.requests)
    for pod, away in zip(waiting, minutes, strict=True):
        threads.append(evict(pod, away and now + timedelta(minutes=away)))
        wait_for(lambda: len(kube._evictor._queue.waiting) == len(threads) - 1, every=0.01)
    free.set()
    for thread in threads:
        thread.join()

    order = [request.path.split("/")[-2] for request in server.requests]
    assert order == ["web-0", "web-4", "web-5", "web-1", "web-2", "web-3"]


def guarded_pods(box, kube, node, count):
    """Returns that many pods on the node, and the path of a budget that lets them all go."""
    labels = {"app": node}
    box.add_pods(node, count, metadata={"labels": labels})
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": node},
        "spec": {"minAvailable": 0, "selector": {"matchLabels": labels}},
    }
    box.kube.create(budget)
    status = {"observedGeneration": 1, "disruptionsAllowed": count}  # no controller runs here
    box.kube.patch(f"{item(budget)}/status", {"status": status})
    return kube.pods(node), item(budget)


@pytest.mark.sandbox
def test_a_dry_run_asks_the_budget_and_changes_neither_it_nor_the_pod(
    box, services, cluster, add_nodes
):
    kube, (node,) = services.kube(cluster), add_nodes()
    found, budget = guarded_pods(box, kube, node, 2)
    before = box.kube.get(budget)

    assert [answer.outcome for answer in kube.would_evict(found, 60)] == ["accepted"] * 2
    assert (kube.pods(node), box.kube.get(budget)) == (found, before)

    box.kube.patch(f"{budget}/status", {"status": {"disruptionsAllowed": 0}})
    assert [answer.outcome for answer in kube.would_evict(found, 60)] == ["budget"] * 2


@pytest.mark.sandbox
def test_forty_pods_under_one_budget_all_leave_and_each_is_charged_once(
    box, services, cluster, add_nodes
):
    kube, (node,) = services.kube(cluster), add_nodes()
    found, budget = guarded_pods(box, kube, node, 40)

    answers = kube.evict([(pod, 1) for pod in found], 120)

    assert [answer.outcome for answer in answers] == ["accepted"] * 40
    assert [pod.name for pod in kube.pods(node) if not pod.terminating] == []
    assert box.kube.get(budget)["status"]["disruptionsAllowed"] == 0
