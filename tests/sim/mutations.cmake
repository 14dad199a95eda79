# Planted bugs: plant(NAME SOURCE CORRECT WRONG). The simulator must catch each.
plant(resumed_push_counts_twice server/engine/modes/sync/sync.c
      " && !gw_bit(chunk->sync->counted, rs->rank)" "")
plant(update_ignores_holds server/engine/data/dense.c
      "old->holds ? gw_chunk_block(" "false ? gw_chunk_block(")
plant(update_ignores_quota server/engine/data/dense.c
      "engine->broken || !gw_chunk_has_room(chunk)" "engine->broken")
plant(evicted_lane_stays_open server/engine/engine.c
      "if (peer->lane)\n        gw_lane_close" "if (false)\n        gw_lane_close")
plant(barrier_count_is_ignored server/engine/modes/sync/step.c
      "peer->entered <= shard->barriers" "!peer->entered")
plant(stale_root_writes server/engine/requests/stores.c
      "store->attempt == rs->shard->writes.attempt" "store->attempt <= rs->shard->writes.attempt")
plant(pull_does_not_wait server/engine/requests/pulls.c
      "!gw_chunk_has_applied(chunk, rs->rank, rs->pull.step)"
      "!gw_chunk_has_applied(chunk, rs->rank, rs->pull.step - (rs->pull.step && !chunk->async))")
plant(checkpoint_does_not_wait server/engine/snapshot.c
      "shard->snapshot.pending && shard->step >= shard->snapshot.limit" "shard->snapshot.pending")
plant(replacement_never_skips client/core/steps/align.c
      "bool blocked = must_skip(t)" "bool blocked = must_skip(t) && false")
plant(request_ends_during_transfer client/core/connections/parts.c
      "part->sending || part->arriving)" "part->arriving)")
plant(restarted_site_keeps_any_chunk client/core/transfer/receive.c
      "== msg->grant.checksum" "!= ~msg->grant.checksum")
plant(round_closes_during_a_cut server/coordinator/sync/rounds.c
      "!snapshot_pending" "(snapshot_pending || true)")
plant(round_closes_below_its_quorum server/coordinator/sync/rounds.c
      "check_quorum(rounds, &outcome) != GW_OK" "check_quorum(rounds, &outcome) == GW_ERR_LATE")
plant(round_does_not_wait_for_its_quorum server/coordinator/sync/rounds.c
      "quorum && sites.whole >= quorum && time_is_up" "quorum && time_is_up")
plant(late_site_meets_any_call server/coordinator/sync/barriers.c
      "position->late = !site->initial" "position->late = false")
plant(channel_does_not_resend common/proto/channel.c
      "gw_conn_send(conn, &msg)" "(void)msg")
plant(async_push_counts_twice server/engine/modes/async/async.c
      "last_taken(chunk, rs->rank) <= rs->push.step"
      "last_taken(chunk, rs->rank) <= rs->push.step + 1")
plant(staleness_is_one_too_many server/engine/modes/async/clocks.c
      "pull->clock - bound : 0" "pull->clock - bound - 1 : 0")
plant(unstored_message_is_acknowledged server/coordinator/control/heartbeats.c
      "gw_job_is_logged(job) ? m->logged.received" "false ? m->logged.received")
plant(change_is_not_stored server/coordinator/tensors/initial_values.c
      "waiting);\n    gw_entry_changed(catalog, entry)" "waiting)")
plant(commit_is_not_stored_first server/coordinator/snapshot/commit.c
      " || !gw_job_has_stored(saver->job, saver->commit_write)" "")
plant(decision_is_not_awaited server/engine/modes/sync/closing.c
      "(sync->phases.wanted && !sync->phases.resolved)" "false")
plant(batches_are_summed_out_of_order server/engine/data/batch.c
      "->rank > batch->rank" "->rank < batch->rank")
plant(row_update_ignores_holds server/store/records.c
      "records->held = true" "records->held = false")
plant(owner_does_not_wait_for_backup server/engine/replication/changes.c
      "return gw_replica_agreed(chunk)" "return true")
plant(new_owner_forgets_pushes server/engine/modes/sync/admission.c
      "may_be_repeat ? gw_push_recall(rs)" "may_be_repeat && false ? gw_push_recall(rs)")
plant(prepared_step_does_not_wait server/engine/modes/sync/phases.c
      " || will_announce_again(rs)" " || (will_announce_again(rs) && false)")
plant(quorum_reminds_only_its_own_tensor server/engine/modes/sync/reminders.c
      "!rs->shard->engine->has_quorum" "!rs->shard->options.quorum")
plant(write_skips_the_followers server/engine/requests/stores.c
      "gw_replica_written(chunk, NULL);" "")
plant(set_is_ignored server/engine/modes/sync/agreement.c
      "shard->options.hyper = *hyper;" "")
plant(restore_forgets_the_step server/coordinator/tensors/creation.c
      "entry->from_checkpoint ? entry->snapshot.step : 0" "0")
plant(restore_forgets_what_was_set client/core/base/hyper.c
      "tensor->base.hyper = entered->hyper;" "(void)entered;")
plant(drop_ignores_other_holders server/coordinator/tensors/declarations.c
      "!gw_entry_is_held(catalog, entry) && !catalog->model_fixed" "!catalog->model_fixed")
plant(all_reduce_counts_the_absent server/coordinator/sync/barriers.c
      "result[i] /= ranks" "result[i] /= barriers->members->trainer_count + 0 * ranks")
plant(count_write_is_granted_buffers server/engine/requests/stores.c
      " && plane != GW_PLANE_UPDATES" "")
plant(write_ignores_quota server/engine/requests/stores.c
      "else if (!has_room(rs))" "else if (false)")
plant(decision_awaits_the_overtaken server/engine/modes/sync/phases.c
      "shard->engine->has_quorum && " "false && ")
plant(replacement_gets_no_norm server/engine/modes/sync/phases.c
      "? &shard->sync->last_squares : &nothing" "? &nothing : &nothing")
plant(every_cut_is_an_end server/coordinator/snapshot/timing.c
      "if (asker_vouches(saver) || gw_iterations_confirm(saver->ends))"
      "if (asker_vouches(saver) || saver->id)")
plant(half_iteration_is_not_marked server/coordinator/snapshot/timing.c
      "saver->mid_iteration = mid_iteration;" "saver->mid_iteration = false && mid_iteration;")
plant(any_step_ends_an_iteration client/core/steps/iterations.c
      "        return !all->by_call;\n" "        return true;\n")
plant(finished_job_saves_nothing server/coordinator/control/stop.c
      "if (!*job->settings->job.checkpoint_dir) {"
      "if (!status || !*job->settings->job.checkpoint_dir) {")
plant(last_save_repeats_the_one_before server/coordinator/snapshot/contents.c
      "entry->saved_step = entry->snapshot.step;" "")
plant(attached_state_runs_ahead server/coordinator/snapshot/attachments.c
      "attachment->step <= entry->snapshot.step" "attachment->step <= entry->snapshot.step + 1")
plant(mean_of_any_step_is_served server/engine/requests/pulls.c
      "chunk->step != rs->pull.step || !chunk->prepared" "false")
plant(replacement_skips_the_followers server/engine/requests/stores.c
      "data);\n        gw_replica_mean_replaced(chunk)" "data)")
plant(nan_spoils_only_its_own_engine server/engine/requests/stores.c
      "chunk->staging.changes.spoiled = true" "chunk->staging.changes.spoiled = false")
plant(last_staged_write_stands server/engine/data/staged.c
      "!last || write->writer <= last" "!last || write->writer")
plant(checkpoint_has_staged_writes server/engine/snapshot.c
      "gw_chunk_former(chunk, plane)" "chunk->planes[plane]")
plant(snapshot_does_not_wait_for_writes server/engine/snapshot.c
      " || engine->saves.locks" "")
plant(unsaved_state_passes_for_saved server/coordinator/snapshot/unsaved.c
      "!is_flushed(unsaved, entry)" "!is_flushed(unsaved, entry) && false")
plant(scratch_is_saved server/coordinator/snapshot/contents.c
      "wanted = !gw_spec_is_scratch(&entry->spec) && " "wanted = ")
plant(lease_outlasts_its_array server/engine/requests/leases.c
      "shard && shard->writes.lease == put->lease" "shard")
plant(any_array_is_overwritten_in_place server/coordinator/tensors/arrays.c
      ".chunks > 1)" ".chunks > 100)")
plant(array_is_dropped_under_its_reader server/coordinator/tensors/catalog.c
      "engines_need(catalog, entry) ||\n        is_in_use(catalog, entry)"
      "engines_need(catalog, entry)")
plant(move_restarts_an_asked_save server/coordinator/control/servers.c
      "!changed && gw_save_pins_layout(&c->queue)" "false")
plant(join_restarts_an_asked_save server/coordinator/control/admission.c
      "else if (!gw_save_pins_layout(&c->queue))" "else")
plant(checkpoint_has_any_shards_rate server/coordinator/snapshot/contents.c
      "shard->hyper_step < tensor->hyper_step" "false")
plant(backup_engine_waits_for_trainers server/engine/epochs.c
      " && owns_a_partition(engine)" " && (owns_a_partition(engine) || true)")
plant(deciders_death_ends_the_step server/engine/modes/sync/phases.c
      "GW_MAX(phases->entered, " "GW_MAX(0 * phases->entered, ")
plant(searching_trainer_is_blamed server/coordinator/control/heartbeats.c
      "if (m->searching)" "if (false)")
