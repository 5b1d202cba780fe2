# Cases for `promtool test rules`.
rule_files: [../../docs/monitoring/alerts.yml]

tests:
  - name: lag warns after a minute past the SLA and is critical past five minutes
    interval: 1m
    input_series:
      - { series: 'wallet_identity_sync_lag_seconds{instance="a",source="user"}', values: 0+60x10 }
      - { series: 'wallet_identity_sync_lag_seconds{instance="b",source="user"}', values: 0x10 }
      - { series: 'wallet_identity_sync_lag_seconds{instance="a",source="company"}', values: 0 0 90 0x7 }
    alert_rule_test:
      - { alertname: WalletSyncLagOverSla, eval_time: 2m }
      - alertname: WalletSyncLagOverSla
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, source: user }
            exp_annotations:
              summary: The user replica is past its 1-minute SLA
              runbook_url: runbook.md#walletsynclagoversla
      - { alertname: WalletSyncLagCritical, eval_time: 5m }
      - alertname: WalletSyncLagCritical
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, source: user }
            exp_annotations:
              summary: The user replica is more than 5 minutes behind identity
              runbook_url: runbook.md#walletsynclagcritical

  - name: a view that is old or null warns unless the lag explains it, and one instance's stamp is enough
    interval: 1m
    input_series:
      - { series: 'wallet_identity_sync_fresh_as_of_timestamp_seconds{instance="a",source="user"}', values: 0x20 }
      - { series: 'wallet_identity_sync_fresh_as_of_timestamp_seconds{instance="b",source="user"}', values: 0x9 600+60x10 }
      - { series: 'wallet_identity_sync_lag_seconds{instance="a",source="user"}', values: 0x20 }
      - { series: 'wallet_identity_sync_fresh_as_of_timestamp_seconds{instance="a",source="company"}', values: 0x20 }
      - { series: 'wallet_identity_sync_lag_seconds{instance="a",source="company"}', values: 0+60x20 }
    alert_rule_test:
      - { alertname: WalletSyncFreshnessStale, eval_time: 6m }
      - alertname: WalletSyncFreshnessStale
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, source: user }
            exp_annotations:
              summary: The wallet cannot tell that the user replica is fresh
              runbook_url: runbook.md#walletsyncfreshnessstale
      - { alertname: WalletSyncFreshnessStale, eval_time: 10m }

  - name: instances may disagree for the length of a rolling restart
    interval: 5m
    input_series:
      - { series: 'wallet_identity_sync_disagreeing_instances{instance="a"}', values: 1x4 0 1x7 }
      - { series: 'wallet_identity_sync_disagreeing_instances{instance="b"}', values: 1x4 0 1x7 }
    alert_rule_test:
      - { alertname: WalletSyncInstancesDisagree, eval_time: 55m }
      - alertname: WalletSyncInstancesDisagree
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The instances differ in their settings or their release
              runbook_url: runbook.md#walletsyncinstancesdisagree

  - name: one dead letter fires at once and clears, and a missed scrape does not bring it back
    interval: 1m
    input_series:
      - { series: 'wallet_identity_sync_dlq_total{instance="a"}', values: 0x19 1x19 stale 1x30 }
    alert_rule_test:
      - { alertname: WalletSyncDeadLetters, eval_time: 19m }
      - alertname: WalletSyncDeadLetters
        eval_time: 20m
        exp_alerts: &dead_letters
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: a sent invalid records to the dead-letter topic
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

  - name: a worker is down after two minutes, and a restart is not
    interval: 1m
    input_series:
      - { series: 'up{job="wallet-identity-sync",instance="a"}', values: 1 0x5 }
      - { series: 'up{job="wallet-identity-sync",instance="b"}', values: 1 1 1 0 1 }
      - { series: 'up{job="other",instance="c"}', values: 0x6 }
    alert_rule_test:
      - { alertname: WalletSyncDown, eval_time: 2m }
      - alertname: WalletSyncDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: wallet-identity-sync, instance: a }
            exp_annotations:
              summary: Prometheus cannot reach a
              runbook_url: runbook.md#walletsyncdown

  - name: no worker among the targets counts as down
    interval: 1m
    input_series: []
    alert_rule_test:
      - alertname: WalletSyncDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: wallet-identity-sync }
            exp_annotations:
              summary: Prometheus cannot reach any worker
              runbook_url: runbook.md#walletsyncdown

  - name: a stuck worker is either paused or not ready, and a short retry is neither
    interval: 1m
    input_series:
      - { series: 'wallet_identity_sync_ready{instance="paused"}', values: 1 0x5 }
      - { series: 'wallet_identity_sync_paused_partitions{instance="paused"}', values: 0 3x5 }
      - { series: 'wallet_identity_sync_ready{instance="outside"}', values: 0x6 }
      - { series: 'wallet_identity_sync_paused_partitions{instance="outside"}', values: 0x6 }
      - { series: 'wallet_identity_sync_ready{instance="recovered"}', values: 1 1 0 0 1 }
      - { series: 'wallet_identity_sync_paused_partitions{instance="recovered"}', values: 0 0 1 1 0 }
    alert_rule_test:
      - alertname: WalletSyncPartitionPaused
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, instance: paused }
            exp_annotations:
              summary: paused keeps retrying 3 of its partitions
              runbook_url: runbook.md#walletsyncpartitionpaused
      - alertname: WalletSyncNotReady
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, instance: outside }
            exp_annotations:
              summary: outside is running but not consuming
              runbook_url: runbook.md#walletsyncnotready

  - name: an offset gap fires for an hour, also when met before the first scrape
    interval: 1m
    input_series:
      - { series: 'wallet_identity_sync_offset_gaps_total{instance="a",source="user"}', values: 0x69 1x70 }
      - { series: 'wallet_identity_sync_offset_gaps_total{instance="a",source="company"}', values: 0x140 }
      - { series: 'wallet_identity_sync_offset_gaps_total{instance="new",source="user"}', values: _x70 1x70 }
    alert_rule_test:
      - { alertname: WalletSyncOffsetGap, eval_time: 69m }
      - alertname: WalletSyncOffsetGap
        eval_time: 70m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, source: user }
            exp_annotations: &offset_gap
              summary: Kafka deleted user records before the worker read them
              runbook_url: runbook.md#walletsyncoffsetgap
          - exp_labels: { severity: critical, instance: new, source: user }
            exp_annotations: *offset_gap
      - { alertname: WalletSyncOffsetGap, eval_time: 135m }

  - name: ignoring fires only where nothing else happens, and only for more than a few events
    interval: 1m
    input_series:
      - { series: 'wallet_identity_sync_ignored_total{source="user"}', values: 0+1x90 }
      - { series: 'wallet_identity_sync_upserted_total{source="user"}', values: 500x90 }
      - { series: 'wallet_identity_sync_ignored_total{source="company"}', values: 0+1x90 }
      - { series: 'wallet_identity_sync_upserted_total{source="company"}', values: 0+1x90 }
    alert_rule_test:
      - { alertname: WalletSyncEverythingIgnored, eval_time: 15m }
      - alertname: WalletSyncEverythingIgnored
        eval_time: 70m
        exp_alerts:
          - exp_labels: { severity: warning, source: user }
            exp_annotations:
              summary: For an hour, user events were ignored and none was applied
              runbook_url: runbook.md#walletsynceverythingignored

  - name: dying every 45 seconds is a crash loop, and an upgrade with one more restart is not
    interval: 15s
    input_series:
      - { series: 'process_start_time_seconds{job="wallet-identity-sync",instance="a"}', values: 0 0 _ 45 45 _ 90 90 _ 135x150 }
      - { series: 'process_start_time_seconds{job="wallet-identity-sync",instance="b"}', values: 0 0 30 30 60x150 }
      - { series: 'process_start_time_seconds{job="other",instance="c"}', values: 0+15x150 }
    alert_rule_test:
      - { alertname: WalletSyncCrashLoop, eval_time: 2m }
      - alertname: WalletSyncCrashLoop
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: wallet-identity-sync, instance: a }
            exp_annotations:
              summary: a keeps restarting
              runbook_url: runbook.md#walletsynccrashloop
      - { alertname: WalletSyncCrashLoop, eval_time: 35m }

  - name: a truncation, a regression and a contract mismatch each fire for an hour
    interval: 1m
    input_series:
      - { series: 'wallet_identity_sync_log_truncations_total{source="user"}', values: 0x69 1x70 }
      - { series: 'wallet_identity_sync_version_regressions_total{source="company"}', values: _x70 1x70 }
      - { series: 'wallet_identity_sync_version_regressions_total{source="user"}', values: 0x140 }
      - { series: 'wallet_identity_sync_contract_mismatch_total{instance="a"}', values: 0x69 5x70 }
    alert_rule_test:
      - { alertname: WalletSyncLogTruncated, eval_time: 69m }
      - alertname: WalletSyncLogTruncated
        eval_time: 70m
        exp_alerts:
          - exp_labels: { severity: critical, source: user }
            exp_annotations:
              summary: Kafka lost user records that the worker had applied
              runbook_url: runbook.md#walletsynclogtruncated
      - { alertname: WalletSyncLogTruncated, eval_time: 135m }
      - { alertname: WalletSyncVersionRegressed, eval_time: 69m }
      - alertname: WalletSyncVersionRegressed
        eval_time: 70m
        exp_alerts:
          - exp_labels: { severity: warning, source: company }
            exp_annotations:
              summary: A stale company event differs from its row, so it came late or versions went backwards
              runbook_url: runbook.md#walletsyncversionregressed
      - { alertname: WalletSyncVersionRegressed, eval_time: 135m }
      - { alertname: WalletSyncContractMismatch, eval_time: 69m }
      - alertname: WalletSyncContractMismatch
        eval_time: 70m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a applied events whose contract version is not 1
              runbook_url: runbook.md#walletsynccontractmismatch
      - { alertname: WalletSyncContractMismatch, eval_time: 135m }

  - name: a foreign member fires once, however many workers see it
    interval: 1m
    input_series:
      - { series: 'wallet_identity_sync_foreign_members{instance="a"}', values: 0 1x4 0 }
      - { series: 'wallet_identity_sync_foreign_members{instance="b"}', values: 0 1x4 0 }
    alert_rule_test:
      - { alertname: WalletSyncForeignMember, eval_time: 2m }
      - alertname: WalletSyncForeignMember
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Another program is in the worker's consumer group
              runbook_url: runbook.md#walletsyncforeignmember
      - { alertname: WalletSyncForeignMember, eval_time: 6m }

  - name: drift and a failed verify fire until a later run is clean
    interval: 1m
    input_series:
      - { series: 'wallet_identity_sync_verify_drift_rows{instance="a"}', values: 0 3 0 0 }
      - { series: 'wallet_identity_sync_verify_success{instance="a"}', values: 1 1 0 1 }
    alert_rule_test:
      - { alertname: WalletSyncVerifyFailed, eval_time: 1m }
      - alertname: WalletSyncDrift
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The last verify found 3 rows that differ from identity's topics
              runbook_url: runbook.md#walletsyncdrift
      - alertname: WalletSyncVerifyFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The last verify on a did not finish
              runbook_url: runbook.md#walletsyncverifyfailed
      - { alertname: WalletSyncDrift, eval_time: 3m }
      - { alertname: WalletSyncVerifyFailed, eval_time: 3m }

  - name: an open note warns once for all instances, and so does a verify that compared nothing
    interval: 1m
    input_series:
      - { series: 'wallet_identity_sync_unapplied_keys{instance="a",source="user"}', values: 2x6 0 }
      - { series: 'wallet_identity_sync_unapplied_keys{instance="b",source="user"}', values: 2x6 0 }
      - { series: 'wallet_identity_sync_verify_compared_rows{instance="a"}', values: 5 0 }
    alert_rule_test:
      - { alertname: WalletSyncNothingCompared, eval_time: 0m }
      - alertname: WalletSyncNothingCompared
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The last verify could compare no row with a record
              runbook_url: runbook.md#walletsyncnothingcompared
      - { alertname: WalletSyncUnappliedKeys, eval_time: 4m }
      - alertname: WalletSyncUnappliedKeys
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, source: user }
            exp_annotations:
              summary: 2 user keys have a record that was not applied, which may be a purge
              runbook_url: runbook.md#walletsyncunappliedkeys
      - { alertname: WalletSyncUnappliedKeys, eval_time: 7m }

  - name: verify is overdue if it has never reported
    interval: 1m
    input_series: []
    alert_rule_test:
      - { alertname: WalletSyncVerifyOverdue, eval_time: 59m }
      - alertname: WalletSyncVerifyOverdue
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: No verify has reported for over a day
              runbook_url: runbook.md#walletsyncverifyoverdue
