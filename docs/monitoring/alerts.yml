# Prometheus alerts for wallet-identity-sync, scraped under job_name: wallet-identity-sync.
# Each runbook_url is relative to the docs: put in front of it the place where you publish them.
#
# A critical alert is a symptom, and should page. A warning names a cause, or can wait for the morning.
groups:
  - name: wallet-identity-sync
    rules:
      # With every worker down nobody reports the lag, yet it grows.
      - alert: WalletSyncLagCritical
        expr: |
          max(wallet_identity_sync_lag_seconds) > 300
          or (absent_over_time(wallet_identity_sync_lag_seconds[5m])
              and on () ALERTS{alertname="WalletSyncDown", alertstate="firing"})
        labels:
          severity: critical
        annotations:
          summary: The wallet's names are more than 5 minutes behind identity
          runbook_url: runbook.md#walletsynclagcritical

      # increase() cannot see what a new instance counted before its first scrape; the second half can.
      - alert: WalletSyncDeadLetters
        expr: |
          sum(increase(wallet_identity_sync_dlq_total[15m]) > 0
              or (wallet_identity_sync_dlq_total > 0
                  unless last_over_time(wallet_identity_sync_dlq_total[1d] offset 15m)))
        labels:
          severity: critical
        annotations:
          summary: Invalid records were sent to the dead-letter topic
          runbook_url: runbook.md#walletsyncdeadletters

      - alert: WalletSyncRecordsLost
        expr: |
          sum(increase(wallet_identity_sync_offset_gaps_total[1h]) > 0
              or (wallet_identity_sync_offset_gaps_total > 0
                  unless last_over_time(wallet_identity_sync_offset_gaps_total[1d] offset 1h))
              or increase(wallet_identity_sync_log_truncations_total[1h]) > 0
              or (wallet_identity_sync_log_truncations_total > 0
                  unless last_over_time(wallet_identity_sync_log_truncations_total[1d] offset 1h)))
        labels:
          severity: critical
        annotations:
          summary: Kafka has lost or deleted records that the worker needed
          runbook_url: runbook.md#walletsyncrecordslost

      - alert: WalletSyncDependencyDown
        expr: count by (dependency) (wallet_identity_sync_dependency_up == 0)
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} of the workers cannot use {{ $labels.dependency }}"
          runbook_url: runbook.md#walletsyncdependencydown

      # The value is the number of paused partitions. A worker outside the group has none.
      - alert: WalletSyncStuck
        expr: |
          sum(wallet_identity_sync_paused_partitions
              and on (instance) wallet_identity_sync_ready == 0
              unless on (instance) wallet_identity_sync_dependency_up == 0)
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ if $value }}The workers keep retrying {{ $value }} of the partitions{{ else }}A worker
            is running but not consuming{{ end }}
          runbook_url: runbook.md#walletsyncstuck

      - alert: WalletSyncDown
        expr: |
          up{job="wallet-identity-sync"} == 0
          or absent(up{job="wallet-identity-sync"})
          or changes(process_start_time_seconds{job="wallet-identity-sync"}[30m]) >= 5
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: '{{ or $labels.instance "Every worker" }} is down, or keeps restarting'
          runbook_url: runbook.md#walletsyncdown

      # Instances may disagree for as long as a rolling restart takes.
      - alert: WalletSyncMisconfigured
        expr: |
          label_replace(max(wallet_identity_sync_foreign_members) > 0, "cause", "foreign-members", "", "")
          or label_replace(max(min_over_time(wallet_identity_sync_disagreeing_instances[30m])) > 0,
                           "cause", "instances-disagree", "", "")
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: The workers warn of {{ $labels.cause }}
          runbook_url: runbook.md#walletsyncmisconfigured

      # This is for a lag that no other alert has reported or explained.
      - alert: WalletSyncLagOverSla
        expr: |
          max(wallet_identity_sync_lag_seconds) > 60
          unless on () ALERTS{alertname=~"WalletSync(LagCritical|DependencyDown|Stuck|Misconfigured)"}
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: The wallet's names are more than a minute behind identity
          runbook_url: runbook.md#walletsynclagoversla

      - alert: WalletSyncUnappliedKeys
        expr: sum(max by (source) (wallet_identity_sync_unapplied_keys)) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Open notes: {{ $value }}. A record that was not applied may be a purge"
          runbook_url: runbook.md#walletsyncunappliedkeys

      # A few ignored events on their own are a quiet night, not a fault.
      - alert: WalletSyncOddEvents
        expr: |
          label_replace(
            sum(increase(wallet_identity_sync_version_regressions_total[1h]) > 0
                or (wallet_identity_sync_version_regressions_total > 0
                    unless last_over_time(wallet_identity_sync_version_regressions_total[1d] offset 1h))),
            "cause", "version-regressed", "", "")
          or label_replace(
            sum(increase(wallet_identity_sync_contract_mismatch_total[1h]) > 0
                or (wallet_identity_sync_contract_mismatch_total > 0
                    unless last_over_time(wallet_identity_sync_contract_mismatch_total[1d] offset 1h))),
            "cause", "contract-mismatch", "", "")
          or label_replace(
            sum(sum by (source) (increase(wallet_identity_sync_ignored_total[1h])) >= 20
                unless on (source) increase(wallet_identity_sync_upserted_total[1h]) > 0
                unless on (source) increase(wallet_identity_sync_stale_total[1h]) > 0
                unless on (source) increase(wallet_identity_sync_duplicates_total[1h]) > 0
                unless on (source) increase(wallet_identity_sync_no_rows_total[1h]) > 0),
            "cause", "ignored", "", "")
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Identity's events make the workers warn of {{ $labels.cause }}
          runbook_url: runbook.md#walletsyncoddevents

      # The last two rules read what the nightly verify leaves for node_exporter, if it is enabled.
      - alert: WalletSyncDrift
        expr: max(wallet_identity_sync_verify_drift_rows) > 0
        labels:
          severity: warning
        annotations:
          summary: The last verify found {{ $value }} of the users and companies wrong
          runbook_url: runbook.md#walletsyncdrift

      - alert: WalletSyncVerifyFailed
        expr: |
          min(wallet_identity_sync_verify_success) == 0
          or max(wallet_identity_sync_verify_compared_rows) == 0
          or time() - max(wallet_identity_sync_verify_last_run_timestamp_seconds) > 26 * 3600
        labels:
          severity: warning
        annotations:
          summary: The nightly verify failed, compared nothing, or is overdue
          runbook_url: runbook.md#walletsyncverifyfailed
