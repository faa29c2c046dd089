"""The steps from a first fit and a pilot to the final fit and its noise model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from streampca.engine.matrix import Matrix
from streampca.engine.passes import Pass
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array
from streampca.kernels.pilot import Pilot
from streampca.kernels.stripes import line_offsets
from streampca.kernels.summary import Summary
from streampca.noise.evidence import count_quantum
from streampca.noise.levels import probe_of
from streampca.noise.model import NoiseModel, Stripes
from streampca.noise.refit import Gathered, gather
from streampca.noise.setting import Setting
from streampca.noise.spike_evidence import Sightings
from streampca.noise.study import Findings, Study
from streampca.noise.whitened import Fitted, Whitened

Fit = Callable[[Summary, Setting], Whitened]


@dataclass(frozen=True)
class _State:
    """What is known so far."""

    study: Study
    findings: Findings
    summary: Summary
    setting: Setting
    fit: Fit
    stripes: Stripes | None = None

    def whitened(self) -> Whitened:
        summary, findings = self.summary, self.findings
        redundancy = findings.redundancy(summary.coverage.counted, len(summary.variance))
        neighbours = findings.correlation[-1][0] if findings.correlation else 0.0
        setting = self.setting.asking(replace(self.setting.problem, redundancy=redundancy))
        return self.fit(self.study.with_jumps(summary, neighbours), setting)


def fit_with_pilot(
    matrix: Matrix, step: Pass, fit: Fit, summary: Summary, pilot: Pilot, setting: Setting
) -> Fitted:
    """`step` is a pass over whole samples, which is taken if the pilot shows a need for it."""
    setting = replace(setting, quantum=count_quantum(pilot.pilot_values, summary.coverage.present))
    study, present = Study(pilot, step.tiling.rows.shape), summary.coverage.present
    found = fit(study.with_jumps(summary), setting)
    background = study.background(present, setting.quantum)
    study = study.without(background, present)
    study = study.in_single(found) if not background else study
    findings = study.findings(found, background)
    setting = replace(setting, counted=findings.fit.setting.counted)
    state = _State(study, findings, summary, setting, fit)

    if state.findings.needs_refit:
        state = _after_a_second_pass(state, matrix, step)
    if state.findings.are_correlated:
        correlation = state.study.correlation_under(state.whitened(), state.findings.spikes)
        state = replace(state, findings=replace(state.findings, correlation=correlation))
    if state.findings.needs_refit or state.findings.are_correlated or setting.counted:
        found = state.whitened()
    noise = replace(state.findings.added_to(found.noise), stripes=state.stripes)
    return found.fitted(state.study.calibrated(found, noise))


def _after_a_second_pass(state: _State, matrix: Matrix, step: Pass) -> _State:
    findings = state.findings
    basis = findings.fit.signal
    cleaner = state.study.cleaner(basis, findings.added_to(NoiseModel.blank(len(basis.factor))))
    gathered = gather(matrix, step, cleaner, findings.striped_axis)
    if findings.spikes and gathered.sightings:
        tolerated = Sightings.joined(gathered.sightings).tolerated(basis.unit)
        spikes = replace(
            findings.spikes, tolerated=np.maximum(findings.spikes.tolerated, tolerated)
        )
        findings = replace(findings, spikes=spikes)
    weight = gathered.weighted.weight
    means = np.dot(weight, basis.means + gathered.weighted.means * basis.unit) / weight.sum()
    state = replace(
        state,
        findings=findings,
        summary=gathered.summary(state.summary, basis),
        setting=replace(state.setting, count_means=means if findings.levels else None),
        fit=Whitened.from_moments,
    )
    if findings.striped_axis is None:
        return state
    return _without_stripes(state, gathered, basis, findings.striped_axis)


def _without_stripes(state: _State, gathered: Gathered, basis: Basis, axis: int) -> _State:
    """Stripes are the same all along a line, so they have no part in the scatter within lines."""
    probe = state.setting.asking(probe_of(state.setting.problem))
    summary = gathered.within_lines().summary(state.summary, basis)
    within, lines = replace(state, summary=summary, setting=probe).whitened().signal, gathered.lines
    counts = lines.weight * gathered.samples / lines.weight.sum()
    about_mean = lines.means - lines.total.sum(axis=0) / lines.weight.sum()
    found = line_offsets(about_mean * basis.unit * within.factor, counts, within)
    if not found.are_stripes:
        return state
    offsets: Array = found.values * within.unit
    return replace(
        state,
        study=state.study.without_stripes(axis, offsets),
        summary=gathered.without(offsets * basis.factor).summary(state.summary, basis),
        stripes=Stripes(axis, found.variance),
    )
