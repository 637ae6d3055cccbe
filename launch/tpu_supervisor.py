"""Sees one job through on Cloud TPU: queue, install, start, watch, restart, recreate, delete.

It runs off the slice, since a preemption deletes the hosts. It keeps no state of its own: run again, it
reads the request and the hosts, and carries on from what it finds.
"""

from __future__ import annotations

import time

from contract import WRONG_INPUT, LaunchError, Outcome, say
from tpu_hosts import Hosts, Job, Source, Survey
from tpu_request import Request, Status

LOST_NODE_STATES = ("PREEMPTED", "TERMINATED")
DELETE_RETRIES = 20
# Hosts come back from maintenance some time after their slice's state does, and now and then not at all.
SILENT_POLLS = 60
# Before a restart, by the failures in a row: an outage must not use all restarts up within minutes.
PAUSE_POLLS = (0, 0, 4, 16, 30)


class Supervisor:
    def __init__(self, request: Request, source: Source, job: Job) -> None:
        self.request, self.source, self.job = request, source, job
        self.options = request.arguments
        self.failures = 0
        self.last_message = ""
        # The request has been seen alive or was made here, so that its removal is someone's wish.
        self.following = False
        # No job that this supervisor has not seen can be on the hosts, so that it may delete them.
        self.in_charge = False
        self.started = self.ever_started = False
        self.first_ending: float | None = None
        # The slices have been out of service since the job was last seen running, which excuses its end.
        self.disturbed = False
        self.silent_polls = self.pause_polls = 0

    def run(self) -> Outcome:
        # Outside the loop, a wrong project, zone or quota is an error at once, not an outage to sit out.
        if status := self.request.status():
            self.request.require_as_asked(status)
        else:
            self._create()
        while (outcome := self._poll()) is None:
            time.sleep(self.options.poll)
        if self.in_charge and not self.options.keep:
            self._release()
        return outcome

    def _poll(self) -> Outcome | None:
        """Takes the step that the present state calls for. Returns an outcome when there is none left."""
        try:
            status = self.request.status()
            nodes = self.request.nodes(status) if status and status.state == "ACTIVE" else {}
        except LaunchError as error:
            self._say_once(f"cannot read the state, and will keep trying: {error}")
            return None
        if status:
            self.request.require_as_asked(status)
        if self.following and (status is None or _removed_by_user(status)):
            raise LaunchError(f"someone deleted {self.request.name}. Run this again to continue the run.")
        preempted = any(node.state in LOST_NODE_STATES for node in nodes.values())
        if status and (preempted or status.state in ("SUSPENDING", "SUSPENDED")):
            # Hosts fail as a preemption begins, before the state shows it: that is no fault of the job.
            self.failures = self.pause_polls = 0
        elif self.ever_started and any(node.state != "READY" for node in nodes.values()):
            self.failures = self.pause_polls = self.silent_polls = 0  # Nor is maintenance, or a repair.
            self.disturbed = True
        if self.failures > self.options.max_restarts:
            say(f"giving up at failure {self.failures} (--max-restarts is {self.options.max_restarts})")
            return Outcome.FAILED
        lost = preempted or self.silent_polls > SILENT_POLLS
        try:
            if status is None or lost or status.state in ("SUSPENDED", "FAILED"):
                self._replace(status)
            elif nodes and all(node.state == "READY" for node in nodes.values()):
                self.following = True
                hosts = Hosts(self.request, nodes)
                return self._watch(hosts) if self.started else self._begin(hosts)
            else:
                self.following |= not _removed_by_user(status)
                states = [status.state, *(f"{name} is {node.state}" for name, node in nodes.items())]
                self._say_once(f"waiting: {', '.join(states)}")
        except LaunchError as error:
            if error.exit_code == WRONG_INPUT:
                raise
            self._count_failure(str(error))
        return None

    def _create(self) -> None:
        self.request.create()
        self.following = self.in_charge = True

    def _replace(self, status: Status | None) -> None:
        """Deletes a request whose slices are lost, or makes one where there is none."""
        self.following = self.started = False
        try:
            if status is None:
                return self._create()
            self.request.delete()
        except LaunchError as error:
            if error.exit_code == WRONG_INPUT or not self.ever_started:
                raise
            # The same request has worked before.
            return self._say_once(f"cannot replace {self.request.name}, and will keep trying: {error}")
        if status.state == "FAILED":
            self._count_failure(f"the request failed: {status.error}")
        elif self.silent_polls > SILENT_POLLS:
            self._count_failure("hosts stayed out of reach")
        else:
            say(f"{self.request.name} was preempted")
        self.silent_polls = 0
        return None

    def _begin(self, hosts: Hosts) -> Outcome | None:
        survey = hosts.ask("report")
        if survey.silent and self.ever_started:
            self.silent_polls += 1
            self._say_once(f"waiting for {survey.silent} hosts that cannot be reached. {survey.errors}")
            return None
        survey.require_all("reach the agent")
        self.silent_polls = 0
        if any(report.command_digest != self.job.command_digest for report in survey.running):
            raise LaunchError(
                f"{self.request.name} is running another command. Use the stop action, or another name.",
                WRONG_INPUT,
            )
        if survey.stop_requested and self.ever_started:
            return self._stand_down()
        if self.pause_polls:
            self.pause_polls -= 1
            self._say_once("waiting before the next attempt")
            return None
        self.in_charge, self.first_ending = True, None
        if survey.running and len({report.attempt for report in survey.reports}) == 1:
            say("this command is already running: watching it")
        else:
            if survey.running:
                hosts.ask("kill").require_all("end the last attempt")
            if any(report.installed != self.source.digest for report in survey.reports):
                hosts.install(self.source)
            hosts.start(self.job)
        self.started = self.ever_started = True
        self.disturbed = False
        return None

    def _watch(self, hosts: Hosts) -> Outcome | None:
        survey = hosts.ask("report")
        if survey.stop_requested:
            return self._stand_down()
        if survey.saved:
            self.failures = 0
        if not survey.ended and not survey.silent:
            self.disturbed = False
        outcome = survey.outcome
        if outcome in (Outcome.DONE, Outcome.STOPPED) and (survey.running or survey.silent):
            # Silence alone is no failure: were a host dead, its peers would abort.
            if not survey.ended or not self._grace_is_over():
                silence = f"; {survey.silent} cannot be reached. {survey.errors}" if survey.silent else ""
                self._say_once(f"running on {len(survey.running)} hosts{silence}")
                return None
            outcome = Outcome.FAILED
        if outcome is Outcome.DONE:
            say("the job is done")
            return outcome
        self.started, self.last_message = False, ""
        if survey.running:
            hosts.ask("kill")
        if outcome is Outcome.WRONG_INPUT:
            say(f"the command refused its input: not restarting. {_cause(survey)}")
            return outcome
        if outcome is Outcome.STOPPED:
            say("the job stopped with a checkpoint: it will be started again")
        elif self.disturbed:
            say("the job ended while its slices were out of service: it will be started again")
        else:
            self._count_failure(_cause(survey))
        return None

    def _stand_down(self) -> Outcome:
        say("someone stopped the job: no longer supervising it, and leaving the slices to them")
        self.in_charge = False
        return Outcome.STOPPED

    def _release(self) -> None:
        # Nobody may be watching when a job ends, and an idle slice costs as much as a busy one.
        for _ in range(DELETE_RETRIES):
            try:
                return self.request.delete()
            except LaunchError as error:
                if error.exit_code == WRONG_INPUT:
                    raise
                self._say_once(f"cannot delete, and will try again: {error}")
                time.sleep(self.options.poll)
        return self.request.delete()

    def _grace_is_over(self) -> bool:
        self.first_ending = self.first_ending or time.monotonic()
        return time.monotonic() - self.first_ending > self.options.grace

    def _count_failure(self, cause: str) -> None:
        self.failures += 1
        self.pause_polls = PAUSE_POLLS[min(self.failures, len(PAUSE_POLLS) - 1)]
        say(f"failure {self.failures}: {cause}")

    def _say_once(self, message: str) -> None:
        if message != self.last_message:
            say(f"{time.strftime('%F %T')} {message}")
        self.last_message = message


def _removed_by_user(status: Status) -> bool:
    return status.state == "DELETING" or (status.ended_by_user and status.state.startswith("SUSPEND"))


def _cause(survey: Survey) -> str:
    first = survey.ended[0]
    hung = ", and its peers did not follow" if first.exit_code in (0, 42) else ""
    return f"{first.host} {first}{hung}. Its log ends:\n{first.log_tail.rstrip()}"
