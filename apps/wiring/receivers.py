"""Each signal's receivers, in the order in which they are called."""

from collections.abc import Callable
from typing import Any

from axes.signals import user_locked_out
from django.contrib.auth.signals import user_logged_in, user_logged_out, user_login_failed
from django.dispatch import Signal

from apps.accounts import receivers as accounts
from apps.accounts.signals import access_ended
from apps.alerts import receivers as alerts
from apps.api import receivers as api
from apps.beams import receivers as beams
from apps.beams.signals import dose_basis_changed, scanners_wanted
from apps.dashboard import receivers as dashboard
from apps.dashboard.signals import notices_wanted
from apps.deliveries import receivers as deliveries
from apps.deliveries.signals import fields_analysed, fields_set_aside
from apps.dose import receivers as dose
from apps.dose_checks import receivers as dose_checks
from apps.imaging.signals import dose_added, structure_set_added, structure_set_read
from apps.incidents import receivers as incidents
from apps.incidents.signals import incident_changed
from apps.intake import receivers as intake
from apps.intake.signals import run_finished
from apps.jobs.handlers import job_finished
from apps.machine_qa import receivers as machine_qa
from apps.machine_qa.signals import holds_changed, results_changed
from apps.machines.signals import (
    limits_changed,
    machine_changed,
    service_recorded,
    service_withdrawn,
    zone_changed,
)
from apps.measurements import receivers as measurements
from apps.operations import receivers as operations
from apps.plans import receivers as plans
from apps.plans.signals import evidence_changed, identity_changed, plan_added, plan_stored, record_added
from apps.policy.signals import draft_made, policy_signed
from apps.predictions import receivers as predictions
from apps.receiver import receivers as dicom_receiver
from apps.registry.signals import model_added, status_changed, warning_raised
from apps.review import receivers as review
from apps.review.signals import review_changed
from apps.scans import receivers as scans
from apps.scans.signals import set_changed
from apps.trends import receivers as trends

RECEIVERS: dict[Signal, list[Callable[..., Any]]] = {
    # Plans and their evidence. Linking is queued before scoring, so that logs are scored against their beams.
    plan_added: [
        deliveries.copy_beams,
        deliveries.link_earlier_logs,
        predictions.score_plan,
        dose_checks.follow_the_linac,
    ],
    identity_changed: [measurements.relink_results, dose_checks.calculate_regrouped],
    record_added: [dose_checks.calculate_regrouped],
    fields_set_aside: [incidents.gather_faults],
    fields_analysed: [incidents.gather_faults, predictions.score_fields, dose_checks.calculate_fields],
    evidence_changed: [
        predictions.queue_monitoring,
        predictions.rescore_after_dose_check,
        review.follow_the_evidence,
    ],
    review_changed: [alerts.alert_on_failures],
    draft_made: [review.preview_the_draft],
    policy_signed: [review.follow_the_policy, incidents.count_patients_again, dose_checks.follow_the_policy],
    # Imaging.
    structure_set_added: [
        plans.link_plans_to_structure_set,
        dose.add_case,
        dose_checks.check_plans_on_structures,
    ],
    structure_set_read: [dose.update_case_anatomy, dose_checks.check_plans_on_structures],
    dose_added: [plans.link_plan_to_dose, dose.update_cases_of_dose, dose_checks.check_plans_of_dose],
    plan_stored: [dose.update_cases_of_plan, dose_checks.check_plan, machine_qa.analyse_with_plan],
    # Models.
    model_added: [beams.compare_with_scans],
    set_changed: [beams.follow_the_scans],
    status_changed: [
        scans.reopen_sets,
        beams.compare_with_scans,
        beams.announce_beam_in_force,
        predictions.rescore_after_status_change,
        review.follow_the_model,
        alerts.alert_on_suspension,
    ],
    warning_raised: [alerts.alert_on_warning],
    dose_basis_changed: [dose_checks.recheck_plans],
    scanners_wanted: [dose_checks.scanners_met],
    # Machines. Trends are rebuilt once the times that they summarise have moved.
    machine_changed: [
        plans.find_machines_of_plans,
        deliveries.follow_the_mlc,
        beams.follow_the_mlc,
        machine_qa.follow_the_machine,
    ],
    limits_changed: [review.follow_the_limits],
    service_recorded: [
        predictions.recheck_models_after_service,
        beams.follow_the_service,
        trends.restart_histories,
        incidents.follow_the_service,
    ],
    incident_changed: [review.follow_the_limits, alerts.alert_on_incident],
    holds_changed: [review.follow_the_limits],
    results_changed: [alerts.alert_on_machine_tests],
    service_withdrawn: [
        predictions.recheck_models_after_service,
        beams.follow_the_service,
        trends.restart_histories,
        incidents.follow_the_service,
    ],
    zone_changed: [
        deliveries.keep_clock_times,
        scans.keep_clock_times,
        trends.rebuild_summaries,
        machine_qa.keep_clock_times,
        incidents.keep_clock_times,
        review.follow_the_limits,
    ],
    # Runs, and what Today says of them.
    job_finished: [intake.close_run, trends.catch_up, dose_checks.keep_working, dose_checks.tell_of_failure],
    run_finished: [review.look_for_late_logs, dose_checks.give_up_on_logs, alerts.alert_on_failed_run],
    notices_wanted: [
        trends.drifting_leaves,
        alerts.unsent_mail,
        dicom_receiver.not_listening,
        operations.system_notices,
        dashboard.records_without_a_plan,
        dashboard.no_policy,
    ],
    # People.
    user_logged_in: [accounts.logged_in],
    user_logged_out: [accounts.logged_out],
    user_login_failed: [accounts.login_failed],
    user_locked_out: [accounts.locked_out],
    access_ended: [api.revoke_tokens],
}
