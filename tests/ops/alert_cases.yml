# Cases for `promtool test rules`.
rule_files: [../../docs/monitoring/alerts.yml]

tests:
  - name: a lag with no known cause warns after a minute, and then pages once for both topics
    interval: 1m
    input_series:
      - { series: 'wallet_identity_sync_lag_seconds{instance="a",source="user"}', values: 0+60x10 }
      - { series: 'wallet_identity_sync_lag_seconds{instance="b",source="user"}', values: 0x10 }
      - { series: 'wallet_identity_sync_lag_seconds{instance="a",source="company"}', values: 0+60x10 }
    alert_rule_test:
      - { alertname: WalletSyncLagOverSla, eval_time: 2m }
      - alertname: WalletSyncLagOverSla
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The wallet's names are more than a minute behind identity
              runbook_url: runbook.md#walletsynclagoversla
      - { alertname: WalletSyncLagCritical, eval_time: 5m }
      - alertname: WalletSyncLagCritical
        eval_time: 6m
        exp_alerts: &lag_critical
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: The wallet's names are more than 5 minutes behind identity
              runbook_url: runbook.md#walletsynclagcritical
      - { alertname: WalletSyncLagOverSla, eval_time: 6m }

  - name: an outage is named once, and its workers are not also called stuck
    interval: 1m
    input_series:
      - { series: 'wallet_identity_sync_dependency_up{instance="a",dependency="postgres"}', values: 1 0x5 }
      - { series: 'wallet_identity_sync_dependency_up{instance="b",dependency="postgres"}', values: 1 0x5 }
      - { series: 'wallet_identity_sync_dependency_up{instance="a",dependency="kafka"}', values: 1 0 1x4 }
      - { series: 'wallet_identity_sync_ready{instance="a"}', values: 1 0x5 }
      - { series: 'wallet_identity_sync_paused_partitions{instance="a"}', values: 0 3 0x4 }
      - { series: 'wallet_identity_sync_lag_seconds{instance="a",source="user"}', values: 0+60x6 }
    alert_rule_test:
      - alertname: WalletSyncDependencyDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, dependency: postgres }
            exp_annotations:
              summary: 2 of the workers cannot use postgres
              runbook_url: runbook.md#walletsyncdependencydown
      - { alertname: WalletSyncStuck, eval_time: 5m }
      - { alertname: WalletSyncLagOverSla, eval_time: 5m }

  - name: a worker is stuck if it is paused or outside the group, and not for a short retry
    interval: 1m
    input_series:
      - { series: 'wallet_identity_sync_ready{instance="a"}', values: 0 0 1 0x5 }
      - { series: 'wallet_identity_sync_paused_partitions{instance="a"}', values: 1 1 0 3 3 3 0 0 0 }
    alert_rule_test:
      - { alertname: WalletSyncStuck, eval_time: 4m }
      - alertname: WalletSyncStuck
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The workers keep retrying 3 of the partitions
              runbook_url: runbook.md#walletsyncstuck
      - alertname: WalletSyncStuck
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A worker is running but not consuming
              runbook_url: runbook.md#walletsyncstuck

  - name: one worker down warns after two minutes, and pages nobody
    interval: 1m
    input_series:
      - { series: 'up{job="wallet-identity-sync",instance="a"}', values: 1 0x10 }
      - { series: 'up{job="wallet-identity-sync",instance="b"}', values: 1 1 1 0 1x7 }
      - { series: 'up{job="other",instance="c"}', values: 0x11 }
      - { series: 'wallet_identity_sync_lag_seconds{instance="b",source="user"}', values: 0x11 }
    alert_rule_test:
      - { alertname: WalletSyncDown, eval_time: 2m }
      - alertname: WalletSyncDown
        eval_time: 3m
        exp_alerts: &a_is_down
          - exp_labels: { severity: warning, job: wallet-identity-sync, instance: a }
            exp_annotations:
              summary: a is down, or keeps restarting
              runbook_url: runbook.md#walletsyncdown
      - { alertname: WalletSyncLagCritical, eval_time: 10m }

  - name: with the last worker down the lag pages after five minutes
    interval: 1m
    input_series:
      - { series: 'up{job="wallet-identity-sync",instance="a"}', values: 1 0x10 }
      - { series: 'wallet_identity_sync_lag_seconds{instance="a",source="user"}', values: 0 stale }
    alert_rule_test:
      - { alertname: WalletSyncLagCritical, eval_time: 4m }
      - { alertname: WalletSyncLagCritical, eval_time: 6m, exp_alerts: *lag_critical }

  - name: no worker among the targets counts as down, but not at once, and no verify is no fault
    interval: 1m
    input_series: []
    alert_rule_test:
      - { alertname: WalletSyncLagCritical, eval_time: 1m }
      - alertname: WalletSyncDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, job: wallet-identity-sync }
            exp_annotations:
              summary: Every worker is down, or keeps restarting
              runbook_url: runbook.md#walletsyncdown
      - { alertname: WalletSyncLagCritical, eval_time: 5m, exp_alerts: *lag_critical }
      - { alertname: WalletSyncVerifyFailed, eval_time: 2h }

  - name: dying every minute counts as down, and four restarts do not
    interval: 1m
    input_series:
      - { series: 'up{job="wallet-identity-sync",instance="a"}', values: 1x40 }
      - { series: 'process_start_time_seconds{job="wallet-identity-sync",instance="a"}', values: 0+60x5 300x35 }
      - { series: 'process_start_time_seconds{job="wallet-identity-sync",instance="b"}', values: 0+60x4 240x36 }
      - { series: 'process_start_time_seconds{job="other",instance="c"}', values: 0+60x40 }
    alert_rule_test:
      - { alertname: WalletSyncDown, eval_time: 8m, exp_alerts: *a_is_down }
      - { alertname: WalletSyncDown, eval_time: 35m }

  - name: dead letters fire at once and clear, and a missed scrape does not bring them back
    interval: 1m
    input_series:
      - { series: 'wallet_identity_sync_dlq_total{instance="a"}', values: 0x19 1x19 stale 1x30 }
      - { series: 'wallet_identity_sync_dlq_total{instance="b"}', values: 0x19 4x50 }
    alert_rule_test:
      - { alertname: WalletSyncDeadLetters, eval_time: 19m }
      - alertname: WalletSyncDeadLetters
        eval_time: 20m
        exp_alerts: &dead_letters
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Invalid records were sent to the dead-letter topic
              runbook_url: runbook.md#walletsyncdeadletters
      - { alertname: WalletSyncDeadLetters, eval_time: 36m }
      - { alertname: WalletSyncDeadLetters, eval_time: 55m }

  - name: dead letters sent before the first scrape still fire
    interval: 1m
    input_series:
      - { series: 'wallet_identity_sync_dlq_total{instance="a"}', values: _x5 3x30 }
    alert_rule_test:
      - { alertname: WalletSyncDeadLetters, eval_time: 6m, exp_alerts: *dead_letters }
      - { alertname: WalletSyncDeadLetters, eval_time: 21m }

  - name: a gap or a truncation fires for an hour, also when met before the first scrape
    interval: 5m
    input_series:
      - { series: 'wallet_identity_sync_offset_gaps_total{instance="a",source="user"}', values: 0x13 1x60 }
      - { series: 'wallet_identity_sync_offset_gaps_total{instance="new",source="user"}', values: _x28 1x40 }
      - { series: 'wallet_identity_sync_log_truncations_total{instance="a",source="user"}', values: 0x41 1x30 }
    alert_rule_test:
      - { alertname: WalletSyncRecordsLost, eval_time: 69m }
      - alertname: WalletSyncRecordsLost
        eval_time: 70m
        exp_alerts: &records_lost
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Kafka has lost or deleted records that the worker needed
              runbook_url: runbook.md#walletsyncrecordslost
      - { alertname: WalletSyncRecordsLost, eval_time: 135m }
      - { alertname: WalletSyncRecordsLost, eval_time: 140m, exp_alerts: *records_lost }
      - { alertname: WalletSyncRecordsLost, eval_time: 205m }
      - { alertname: WalletSyncRecordsLost, eval_time: 210m, exp_alerts: *records_lost }

  - name: a foreign member warns soon, and a disagreement once it has outlasted a rolling restart
    interval: 1m
    input_series:
      - { series: 'wallet_identity_sync_foreign_members{instance="a"}', values: 0 1x4 0x40 }
      - { series: 'wallet_identity_sync_foreign_members{instance="b"}', values: 0 1x4 0x40 }
      - { series: 'wallet_identity_sync_disagreeing_instances{instance="a"}', values: 0 1x45 }
    alert_rule_test:
      - alertname: WalletSyncMisconfigured
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, cause: foreign-members }
            exp_annotations:
              summary: The workers warn of foreign-members
              runbook_url: runbook.md#walletsyncmisconfigured
      - { alertname: WalletSyncMisconfigured, eval_time: 29m }
      - alertname: WalletSyncMisconfigured
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, cause: instances-disagree }
            exp_annotations:
              summary: The workers warn of instances-disagree
              runbook_url: runbook.md#walletsyncmisconfigured

  - name: open notes warn once for all instances
    interval: 1m
    input_series:
      - { series: 'wallet_identity_sync_unapplied_keys{instance="a",source="user"}', values: 2x6 0 }
      - { series: 'wallet_identity_sync_unapplied_keys{instance="b",source="user"}', values: 2x6 0 }
      - { series: 'wallet_identity_sync_unapplied_keys{instance="b",source="company"}', values: 1x6 0 }
    alert_rule_test:
      - { alertname: WalletSyncUnappliedKeys, eval_time: 4m }
      - alertname: WalletSyncUnappliedKeys
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "Open notes: 3. A record that was not applied may be a purge"
              runbook_url: runbook.md#walletsyncunappliedkeys
      - { alertname: WalletSyncUnappliedKeys, eval_time: 7m }

  - name: a regression and a contract mismatch each warn for an hour
    interval: 1m
    input_series:
      - { series: 'wallet_identity_sync_version_regressions_total{source="company"}', values: _x70 1x70 }
      - { series: 'wallet_identity_sync_version_regressions_total{source="user"}', values: 0x140 }
      - { series: 'wallet_identity_sync_contract_mismatch_total{instance="a"}', values: 0x69 5x70 }
    alert_rule_test:
      - { alertname: WalletSyncOddEvents, eval_time: 69m }
      - alertname: WalletSyncOddEvents
        eval_time: 75m
        exp_alerts:
          - exp_labels: { severity: warning, cause: version-regressed }
            exp_annotations:
              summary: Identity's events make the workers warn of version-regressed
              runbook_url: runbook.md#walletsyncoddevents
          - exp_labels: { severity: warning, cause: contract-mismatch }
            exp_annotations:
              summary: Identity's events make the workers warn of contract-mismatch
              runbook_url: runbook.md#walletsyncoddevents
      - { alertname: WalletSyncOddEvents, eval_time: 135m }

  - name: ignoring warns only where nothing else happens, and only for more than a few events
    interval: 1m
    input_series:
      - { series: 'wallet_identity_sync_ignored_total{source="user"}', values: 0+1x100 }
      - { series: 'wallet_identity_sync_upserted_total{source="user"}', values: 500x79 501x20 }
      - { series: 'wallet_identity_sync_ignored_total{source="company"}', values: 0+1x100 }
      - { series: 'wallet_identity_sync_no_rows_total{source="company"}', values: 0+1x100 }
    alert_rule_test:
      - { alertname: WalletSyncOddEvents, eval_time: 15m }
      - alertname: WalletSyncOddEvents
        eval_time: 70m
        exp_alerts:
          - exp_labels: { severity: warning, cause: ignored }
            exp_annotations:
              summary: Identity's events make the workers warn of ignored
              runbook_url: runbook.md#walletsyncoddevents
      - { alertname: WalletSyncOddEvents, eval_time: 90m }

  - name: a verify that finds drift, fails, compares nothing or misses a night warns until a clean one
    interval: 1m
    input_series:
      - { series: 'wallet_identity_sync_verify_drift_rows{instance="a"}', values: 0 3 0x5 }
      - { series: 'wallet_identity_sync_verify_success{instance="a"}', values: 1 1 0 1x4 }
      - { series: 'wallet_identity_sync_verify_compared_rows{instance="a"}', values: 5x3 0 5 5 }
      - { series: 'wallet_identity_sync_verify_last_run_timestamp_seconds{instance="a"}', values: 0x5 -94000 }
    alert_rule_test:
      - { alertname: WalletSyncVerifyFailed, eval_time: 1m }
      - alertname: WalletSyncDrift
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The last verify found 3 of the users and companies wrong
              runbook_url: runbook.md#walletsyncdrift
      - alertname: WalletSyncVerifyFailed
        eval_time: 2m
        exp_alerts: &verify_failed
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The nightly verify failed, compared nothing, or is overdue
              runbook_url: runbook.md#walletsyncverifyfailed
      - { alertname: WalletSyncDrift, eval_time: 3m }
      - { alertname: WalletSyncVerifyFailed, eval_time: 3m }
      - { alertname: WalletSyncVerifyFailed, eval_time: 4m, exp_alerts: *verify_failed }
      - { alertname: WalletSyncVerifyFailed, eval_time: 5m }
      - { alertname: WalletSyncVerifyFailed, eval_time: 6m, exp_alerts: *verify_failed }
