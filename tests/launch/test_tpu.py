import shlex
import subprocess
import tarfile

import pod
import programs
import pytest
import tpu
import tpu_hosts
import tpu_supervisor
from contract import LaunchError

from tests.launch import commands
from tests.launch.commands import BOTH_STARTED, TRAIN_UNTIL_SIGNAL, pids_when_up, starts
from tests.launch.fake_gcloud import FakeGcloud
from tests.processes import is_alive, wait_until

SLICE = "--tpu=v5e-16"
LIFE = ["create demo", "delete demo"]


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    folder = tmp_path / "checkout"
    for name in ("pyproject.toml", "requirements.txt", "README.md", "structxl_jax/a.py", "configs/mine.py"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    monkeypatch.setattr(tpu_hosts, "CHECKOUT", folder)
    monkeypatch.setattr(pod, "CHECKOUT", folder)
    return folder


@pytest.fixture
def cloud(tmp_path, monkeypatch, checkout):
    fake = FakeGcloud(tmp_path / "cloud")
    monkeypatch.setattr(programs, "attempt", fake)
    yield fake
    fake.kill_jobs()


@pytest.fixture
def act(cloud, tmp_path):
    def run(action, *flags, script=None, words=()):
        poll = ["--poll=0.01"] if action in ("run", "create", "stop", "delete") else []
        command = ["--", *commands.shell(script, tmp_path, "$HOSTNAME", *words)] if script else []
        return tpu.main([action, "demo", "--project=p", "--zone=z", *poll, *flags, *command])

    return run


def when_up(cloud, folder, event):
    """Has `event` happen once, at the first look at the request after the job is up on both hosts."""

    def hook(words):
        if words == ["queued-resources", "list"] and any(
            "agent.py start" in str(call) for call in cloud.calls
        ):
            pids_when_up(folder, 2)
            cloud.before_call = lambda words: None
            event()

    cloud.before_call = hook


def fail_next(cloud, verb, error, times):
    errors = [error] * times
    cloud.before_call = lambda words: errors.pop() if words[1] == verb and errors else None


def test_run_waits_out_the_queue_runs_unchanged_words_on_all_slices_and_deletes(act, cloud, tmp_path, capsys):
    cloud.through_bash = True
    cloud.lives = [["CREATING", "ACCEPTED", "WAITING_FOR_RESOURCES", "A_NEW_STATE", "PROVISIONING", "ACTIVE"]]
    script = f"{commands.RECORD_WORDS}; echo $STRUCTXL_{{DISTRIBUTED,EXPECT_PLATFORM,EXPECT_DEVICES}} >env"
    assert act("run", "--tpu=v5p-16", "--slices=2", script=script, words=commands.AWKWARD_WORDS) == 0
    assert commands.recorded_words(tmp_path) == [commands.AWKWARD_WORDS] * 4
    assert (tmp_path / "env").read_text() == "auto tpu 16\n"
    assert cloud.changes == LIFE
    assert "nothing is billed" in capsys.readouterr().err


@pytest.mark.parametrize(("tpu", "fuses"), [("v5e-4", True), ("v5p-8", False)])
def test_hosts_get_their_generations_compiler_flags(act, tmp_path, tpu, fuses):
    assert act("run", f"--tpu={tpu}", script='echo "$LIBTPU_INIT_ARGS" >env') == 0
    flags = (tmp_path / "env").read_text().split()
    assert "--xla_enable_async_all_gather=true" in flags
    assert ("--xla_tpu_enable_async_collective_fusion=true" in flags) == fuses


@pytest.mark.parametrize("shown_by", ["request", "node"])
def test_preempted_slice_is_made_again_with_the_same_code_at_no_cost_in_restarts(
    act, cloud, tmp_path, checkout, shown_by
):
    def preempt():
        cloud.kill_jobs()
        (checkout / "configs/mine.py").write_text("edited meanwhile")
        if shown_by == "request":  # The hosts die before the state says why.
            cloud.move("demo", "ACTIVE", "SUSPENDING", "SUSPENDING", "SUSPENDED")
        else:
            cloud.node_state = "PREEMPTED"

    when_up(cloud, tmp_path, preempt)
    script = f"[ $TURN = 2 ] && exec cp ~/structxl/source/configs/mine.py seen.$ME; {TRAIN_UNTIL_SIGNAL}"
    assert act("run", SLICE, "--spot", "--max-restarts=0", script=script) == 0
    assert cloud.changes == LIFE * 2
    assert (tmp_path / "seen.demo-w-1").read_text() == "configs/mine.py"


@pytest.mark.parametrize(
    ("script", "exit_code", "turns"),
    [
        pytest.param("[ $ME = demo-w-0 ] && sleep 600; echo why; exit 1", 1, 2, id="failures are bounded"),
        pytest.param(
            f"[ $ME = demo-w-0 ] && sleep 600; echo why; {commands.SAVE_ONCE}", 1, 3, id="a save resets them"
        ),
        pytest.param("[ $ME = demo-w-0 ] && sleep 600; echo why; exit 2", 2, 1, id="wrong input is final"),
        pytest.param("[ $TURN -lt 3 ] && exit 42; exit 0", 0, 3, id="a checkpointed stop is no failure"),
    ],
)
def test_exit_codes_decide_the_restarts(act, cloud, tmp_path, capsys, script, exit_code, turns):
    assert act("run", SLICE, "--max-restarts=1", script=f"{BOTH_STARTED}; {script}") == exit_code
    assert (starts(tmp_path), cloud.changes) == ([turns, turns], LIFE)
    if exit_code:
        assert f"demo-w-1 exited {exit_code}. Its log ends:\nwhy" in capsys.readouterr().err


def test_host_that_hangs_after_its_peer_has_ended_is_not_paid_for_ever(act, cloud):
    script = "[ $ME = demo-w-0 ] && sleep 600; exit 0"
    assert act("run", SLICE, "--max-restarts=0", "--grace=0", script=script) == 1
    assert cloud.changes == LIFE


def test_rebooted_host_restarts_the_job_on_the_same_slice(act, cloud, tmp_path):
    when_up(cloud, tmp_path, lambda: cloud.kill_jobs(cloud.homes("demo")[:1]))
    assert act("run", SLICE, script=f"[ $TURN = 2 ] && exit 0; {TRAIN_UNTIL_SIGNAL}") == 0
    assert (starts(tmp_path), cloud.changes) == ([2, 2], LIFE)


@pytest.mark.parametrize("shown_late", [False, True])
def test_maintenance_costs_no_restart_and_keeps_the_slice(act, cloud, tmp_path, shown_late):
    def maintain():
        cloud.kill_jobs()
        cloud.healths = ["HEALTHY"] * shown_late + ["UNHEALTHY_MAINTENANCE"] * 6

    when_up(cloud, tmp_path, maintain)
    assert act("run", SLICE, "--max-restarts=0", script=f"[ $TURN = 2 ] && exit 0; {TRAIN_UNTIL_SIGNAL}") == 0
    assert (starts(tmp_path), cloud.changes) == ([2, 2], LIFE)


@pytest.mark.parametrize(("silent_polls", "lives"), [(5, 1), (6, 2)])
def test_hosts_that_stay_silent_after_a_failure_are_awaited_and_then_replaced(
    act, cloud, tmp_path, monkeypatch, silent_polls, lives
):
    def fail():
        cloud.kill_jobs()
        cloud.healths = ["HEALTHY"] + ["TIMEOUT"] * silent_polls

    monkeypatch.setattr(tpu_supervisor, "SILENT_POLLS", 5)
    when_up(cloud, tmp_path, fail)
    assert act("run", SLICE, "--max-restarts=2", script=f"[ $TURN = 2 ] && exit 0; {TRAIN_UNTIL_SIGNAL}") == 0
    assert cloud.changes == LIFE * lives


@pytest.mark.parametrize("verb", ["delete", "create"])
def test_outage_of_the_api_after_a_preemption_costs_no_restart(act, cloud, tmp_path, verb):
    def preempt():
        cloud.move("demo", "SUSPENDED")
        fail_next(cloud, verb, "service unavailable", times=3)

    when_up(cloud, tmp_path, preempt)
    assert act("run", SLICE, "--max-restarts=0", script=f"[ $TURN = 2 ] && exit 0; {TRAIN_UNTIL_SIGNAL}") == 0
    assert cloud.changes == LIFE * 2


def test_failed_request_is_retried_a_bounded_number_of_times(act, cloud, capsys):
    cloud.lives = [["ACCEPTED", "FAILED"]] * 5
    assert act("run", SLICE, "--max-restarts=1", script="true") == 1
    assert cloud.changes == LIFE * 2
    assert "no capacity in the zone" in capsys.readouterr().err


def test_refused_request_is_an_error_at_once(act, cloud):
    fail_next(cloud, "create", "quota exceeded", times=1)
    with pytest.raises(LaunchError, match="quota exceeded"):
        act("run", SLICE, script="true")


def test_failed_install_starts_nothing_and_frees_the_slice(act, cloud, tmp_path, capsys):
    cloud.through_bash = True
    (cloud.folder / "broken-install").touch()
    assert act("run", SLICE, "--max-restarts=0", script="true") == 1
    assert (starts(tmp_path), cloud.changes) == ([], LIFE)
    assert "the install failed at" in capsys.readouterr().err


def test_outage_of_the_api_is_not_taken_for_an_absent_slice(act, cloud, tmp_path):
    when_up(cloud, tmp_path, lambda: fail_next(cloud, "list", "network is down", times=5))
    assert act("run", SLICE, "--max-restarts=0", script="echo $$ >up.$ME") == 0
    assert (starts(tmp_path), cloud.changes) == ([1, 1], LIFE)


def test_hosts_that_cannot_be_reached_for_a_while_are_left_to_train(act, cloud, tmp_path):
    when_up(cloud, tmp_path, lambda: fail_next(cloud, "ssh", "timed out", times=5))
    assert act("run", SLICE, "--max-restarts=0", script="echo $$ >up.$ME") == 0
    assert starts(tmp_path) == [1, 1]


def test_delete_at_the_end_is_tried_again(act, cloud):
    fail_next(cloud, "delete", "try later", times=2)
    assert act("run", SLICE, script="true") == 0
    assert cloud.changes == LIFE


def test_command_runs_once_when_gcloud_repeats_ssh(act, cloud, tmp_path, capsys):
    cloud.repeat_ssh = True
    assert act("run", SLICE, "--keep", script="true") == 0
    assert starts(tmp_path) == [1, 1]
    assert (cloud.homes("demo")[0] / "uv-calls").read_text().count("pip install") == 1
    assert "is ACTIVE: STILL BILLED" in capsys.readouterr().err


def test_process_left_behind_by_the_command_is_ended(act, cloud, tmp_path):
    cloud.through_bash = True
    assert act("run", SLICE, "--keep", script="sleep 600 & echo $! >up.$ME") == 0
    wait_until(lambda: not any(map(is_alive, pids_when_up(tmp_path, 2))))


def test_interrupted_run_leaves_the_job_going_and_the_same_command_watches_it_again(
    act, cloud, tmp_path, capsys
):
    def interrupt():
        raise KeyboardInterrupt

    script = "echo $$ >up.$ME; until [ -e finish ]; do sleep 0.02; done"
    when_up(cloud, tmp_path, interrupt)
    with pytest.raises(KeyboardInterrupt):
        act("run", SLICE, script=script)
    assert "STILL BILLED. End it with `python launch/tpu.py delete demo" in capsys.readouterr().err

    with pytest.raises(LaunchError, match="running another command"):
        act("run", SLICE, script="true")
    cloud.unreachable = {"demo-w-1"}
    assert act("run", SLICE, "--max-restarts=0", script=script) == 1
    assert cloud.changes == ["create demo"]

    def finish_at_second_ssh(words):
        if words[1] == "ssh" and not next(first, False):
            (tmp_path / "finish").touch()

    first = iter([True])
    cloud.unreachable, cloud.before_call = set(), finish_at_second_ssh
    assert act("run", SLICE, script=script) == 0
    assert (starts(tmp_path), cloud.changes) == ([1, 1], LIFE)


def test_stop_from_another_terminal_checkpoints_and_is_not_undone(act, cloud, tmp_path):
    when_up(cloud, tmp_path, lambda: act("stop"))
    assert act("run", SLICE, script=TRAIN_UNTIL_SIGNAL) == 42
    assert (len(list(tmp_path.glob("saved.*"))), starts(tmp_path)) == (2, [1, 1])
    assert cloud.changes == ["create demo"]


@pytest.mark.parametrize("state", ["SUSPENDING", "SUSPENDED", "DELETING", None])
def test_slice_that_a_person_deleted_is_not_made_again(act, cloud, state):
    cloud.lives = [["WAITING_FOR_RESOURCES"]]

    def delete_in_the_console(words):
        if "demo" in cloud.requests:
            cloud.move("demo", state, initiator="USER")

    cloud.before_call = delete_in_the_console
    with pytest.raises(LaunchError, match="someone deleted demo"):
        act("run", SLICE, script="true")
    assert cloud.changes == ["create demo"]


@pytest.mark.parametrize("state", ["ACTIVE", "WAITING_FOR_RESOURCES", "PROVISIONING", "SUSPENDED", "FAILED"])
@pytest.mark.parametrize("maker", ["gcloud", "a colleague's launcher"])
def test_request_of_another_maker_is_never_deleted(act, cloud, maker, state):
    if maker == "gcloud":
        cloud.add("demo", [state], labels={})
    else:
        act("create", SLICE)
        cloud.move("demo", state)
        cloud.account = "bob@example.com"
    cloud.calls.clear()
    for attempt in (
        lambda: act("run", SLICE, script="true"),
        lambda: act("create", SLICE),
        lambda: act("delete"),
    ):
        with pytest.raises(LaunchError, match="did not create it"):
            attempt()
    assert not any({"delete", "ssh", "create"} & set(call) for call in cloud.calls)


def test_name_that_passes_to_another_maker_midway_is_not_deleted(act, cloud, tmp_path):
    when_up(cloud, tmp_path, lambda: cloud.add("demo", ["SUSPENDED"], labels={}))
    with pytest.raises(LaunchError, match="did not create it"):
        act("run", SLICE, script="echo $$ >up.$ME")
    assert cloud.changes == ["create demo"]


def test_steps_one_by_one_make_the_same_life(act, cloud, tmp_path, capsys):
    cloud.through_bash = True
    cloud.lives = [["WAITING_FOR_RESOURCES", "PROVISIONING", "ACTIVE"]]
    act("create", SLICE)
    act("status")
    assert "2 hosts: not installed" in capsys.readouterr().out
    with pytest.raises(LaunchError, match="exists as 1 x v5litepod-16, not 1 x v6e-16"):
        act("create", "--tpu=v6e-16")
    act("install")
    act("start", script=f"echo step 7; {TRAIN_UNTIL_SIGNAL}")
    pids_when_up(tmp_path, 2)
    with pytest.raises(LaunchError, match="Use the stop action"):
        act("install")
    act("status")
    act("logs")
    output = capsys.readouterr().out
    assert "2 hosts: running" in output and "demo-w-1: step 7" in output
    act("delete")
    assert (len(list(tmp_path.glob("saved.*"))), cloud.changes) == (2, LIFE)


def test_delete_waits_until_the_request_can_be_deleted(act, cloud):
    act("create", SLICE)
    cloud.move("demo", "SUSPENDING", "SUSPENDING", "SUSPENDING", "SUSPENDED")
    act("delete")
    assert cloud.changes == LIFE


@pytest.mark.parametrize(
    ("state", "bill"),
    [
        ("WAITING_FOR_RESOURCES", "WILL BE BILLED"),
        ("ACTIVE", "STILL BILLED"),
        ("A_NEW_STATE", "STILL BILLED"),
        ("SUSPENDED", "not billed, but it counts against your quota"),
    ],
)
def test_every_exit_names_the_accounts_other_requests_too(act, cloud, capsys, state, bill):
    cloud.add("forgotten", [state], labels={"structxl-owner": programs.owner_mark()})
    cloud.add("theirs", [state], labels={})
    act("status")
    errors = capsys.readouterr().err
    assert "delete forgotten" in errors and bill in errors and "theirs" not in errors


def test_unknown_bill_is_not_reported_as_none(act, cloud, capsys):
    fail_next(cloud, "list", "permission denied", times=2)
    with pytest.raises(LaunchError, match="permission denied"):
        act("delete")
    assert "MAY STILL BE BILLED" in capsys.readouterr().err


def test_dry_run_calls_nothing_and_prints_what_a_real_run_calls(act, cloud, capsys):
    act("run", SLICE, "--slices=2", "--dry-run", script="true")
    assert cloud.calls == []
    printed = [words for line in capsys.readouterr().out.splitlines() if (words := shlex.split(line, True))]
    act("run", SLICE, "--slices=2", script="true")

    def shapes(calls):
        return {(*call[:5], *(w.partition("=")[0] for w in call if w.startswith("--"))) for call in calls}

    assert shapes(printed) == shapes(cloud.calls[1:])


def test_upload_holds_the_package_and_nothing_else_of_the_checkout(checkout, tmp_path):
    (checkout / "corpus.txt").write_text("private")
    before = tpu_hosts.Source(tmp_path)
    with tarfile.open(before.files[1]) as archive:
        assert "configs/mine.py" in archive.getnames() and "corpus.txt" not in archive.getnames()
    (checkout / "structxl_jax/a.py").write_text("changed")
    assert tpu_hosts.Source(tmp_path).digest != before.digest


def test_missing_gcloud_is_one_message(tmp_path):
    command = commands.launcher("tpu", "status", "demo", "--project=p", "--zone=z")
    result = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stderr.startswith("error: gcloud is not on PATH") and result.stderr.count("\n") == 1
