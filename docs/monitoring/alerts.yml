# Prometheus alerts for wallet-identity-sync, scraped under job_name: wallet-identity-sync.
# Each runbook_url is relative to the docs: put in front of it the place where you publish them.
groups:
  - name: wallet-identity-sync
    rules:
      - alert: WalletSyncLagCritical
        expr: max by (job, source) (wallet_identity_sync_lag_seconds) > 300
        labels:
          severity: critical
        annotations:
          summary: The {{ $labels.source }} replica is more than 5 minutes behind identity
          runbook_url: runbook.md#walletsynclagcritical

      - alert: WalletSyncLagOverSla
        expr: max by (job, source) (wallet_identity_sync_lag_seconds) > 60
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.source }} replica is past its 1-minute SLA
          runbook_url: runbook.md#walletsynclagoversla

      # The lag rules cover a view that is old because the worker is behind.
      - alert: WalletSyncFreshnessStale
        expr: |
          time() - max by (job, source) (wallet_identity_sync_fresh_as_of_timestamp_seconds) > 60
          unless max by (job, source) (wallet_identity_sync_lag_seconds) > 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The wallet cannot tell that the {{ $labels.source }} replica is fresh
          runbook_url: runbook.md#walletsyncfreshnessstale

      # A rolling restart passes through this.
      - alert: WalletSyncInstancesDisagree
        expr: max by (job) (wallet_identity_sync_disagreeing_instances) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The instances differ in their settings or their release
          runbook_url: runbook.md#walletsyncinstancesdisagree

      - alert: WalletSyncUnappliedKeys
        expr: max by (source) (wallet_identity_sync_unapplied_keys) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} {{ $labels.source }} keys have a record that was not applied, which may be a purge"
          runbook_url: runbook.md#walletsyncunappliedkeys

      # increase() cannot see what a new instance counted before its first scrape; the second half can.
      - alert: WalletSyncDeadLetters
        expr: |
          increase(wallet_identity_sync_dlq_total[15m]) > 0
          or (wallet_identity_sync_dlq_total > 0
              unless last_over_time(wallet_identity_sync_dlq_total[1d] offset 15m))
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} sent invalid records to the dead-letter topic"
          runbook_url: runbook.md#walletsyncdeadletters

      - alert: WalletSyncDown
        expr: up{job="wallet-identity-sync"} == 0 or absent(up{job="wallet-identity-sync"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Prometheus cannot reach {{ or $labels.instance "any worker" }}
          runbook_url: runbook.md#walletsyncdown

      # A restart resets the `for` of the other rules, so they can all miss this.
      - alert: WalletSyncCrashLoop
        expr: changes(process_start_time_seconds{job="wallet-identity-sync"}[30m]) >= 3
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} keeps restarting"
          runbook_url: runbook.md#walletsynccrashloop

      # A worker that never got its partitions has none to pause.
      - alert: WalletSyncNotReady
        expr: wallet_identity_sync_ready == 0 unless wallet_identity_sync_paused_partitions > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is running but not consuming"
          runbook_url: runbook.md#walletsyncnotready

      - alert: WalletSyncPartitionPaused
        expr: wallet_identity_sync_paused_partitions > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} keeps retrying {{ $value }} of its partitions"
          runbook_url: runbook.md#walletsyncpartitionpaused

      - alert: WalletSyncOffsetGap
        expr: |
          increase(wallet_identity_sync_offset_gaps_total[1h]) > 0
          or (wallet_identity_sync_offset_gaps_total > 0
              unless last_over_time(wallet_identity_sync_offset_gaps_total[1d] offset 1h))
        labels:
          severity: critical
        annotations:
          summary: Kafka deleted {{ $labels.source }} records before the worker read them
          runbook_url: runbook.md#walletsyncoffsetgap

      - alert: WalletSyncLogTruncated
        expr: |
          increase(wallet_identity_sync_log_truncations_total[1h]) > 0
          or (wallet_identity_sync_log_truncations_total > 0
              unless last_over_time(wallet_identity_sync_log_truncations_total[1d] offset 1h))
        labels:
          severity: critical
        annotations:
          summary: Kafka lost {{ $labels.source }} records that the worker had applied
          runbook_url: runbook.md#walletsynclogtruncated

      - alert: WalletSyncForeignMember
        expr: max by (job) (wallet_identity_sync_foreign_members) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Another program is in the worker's consumer group
          runbook_url: runbook.md#walletsyncforeignmember

      - alert: WalletSyncVersionRegressed
        expr: |
          increase(wallet_identity_sync_version_regressions_total[1h]) > 0
          or (wallet_identity_sync_version_regressions_total > 0
              unless last_over_time(wallet_identity_sync_version_regressions_total[1d] offset 1h))
        labels:
          severity: warning
        annotations:
          summary: A stale {{ $labels.source }} event differs from its row, so it came late or versions went backwards
          runbook_url: runbook.md#walletsyncversionregressed

      - alert: WalletSyncContractMismatch
        expr: |
          increase(wallet_identity_sync_contract_mismatch_total[1h]) > 0
          or (wallet_identity_sync_contract_mismatch_total > 0
              unless last_over_time(wallet_identity_sync_contract_mismatch_total[1d] offset 1h))
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} applied events whose contract version is not 1"
          runbook_url: runbook.md#walletsynccontractmismatch

      # A few ignored events on their own are a quiet night, not a fault.
      - alert: WalletSyncEverythingIgnored
        expr: |
          sum by (job, source) (increase(wallet_identity_sync_ignored_total[1h])) >= 20
          unless sum by (job, source) (increase(wallet_identity_sync_upserted_total[1h])) > 0
          unless sum by (job, source) (increase(wallet_identity_sync_stale_total[1h])) > 0
          unless sum by (job, source) (increase(wallet_identity_sync_duplicates_total[1h])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: For an hour, {{ $labels.source }} events were ignored and none was applied
          runbook_url: runbook.md#walletsynceverythingignored

      # Routine under `siblings`, so it should wake nobody.
      - alert: WalletSyncNamesWithheld
        expr: |
          sum by (job) (
            increase(wallet_identity_sync_company_names_withheld_total[1d]) > 0
            or (wallet_identity_sync_company_names_withheld_total > 0
                unless last_over_time(wallet_identity_sync_company_names_withheld_total[1d] offset 1d)))
        labels:
          severity: ticket
        annotations:
          summary: Agents lack a company name that is known; WALLET_SYNC_COMPANY_NAMES=remember cures it
          runbook_url: runbook.md#walletsyncnameswithheld

      # The remaining rules read what wallet-identity-sync-verify.timer leaves for node_exporter.
      - alert: WalletSyncDrift
        expr: wallet_identity_sync_verify_drift_rows > 0
        labels:
          severity: warning
        annotations:
          summary: The last verify found {{ $value }} rows that differ from identity's topics
          runbook_url: runbook.md#walletsyncdrift

      - alert: WalletSyncNothingCompared
        expr: wallet_identity_sync_verify_compared_rows == 0
        labels:
          severity: warning
        annotations:
          summary: The last verify could compare no row with a record
          runbook_url: runbook.md#walletsyncnothingcompared

      - alert: WalletSyncVerifyFailed
        expr: wallet_identity_sync_verify_success == 0
        labels:
          severity: warning
        annotations:
          summary: The last verify on {{ $labels.instance }} did not finish
          runbook_url: runbook.md#walletsyncverifyfailed

      - alert: WalletSyncVerifyOverdue
        expr: |
          time() - max(wallet_identity_sync_verify_last_run_timestamp_seconds) > 26 * 3600
          or absent(wallet_identity_sync_verify_last_run_timestamp_seconds)
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: No verify has reported for over a day
          runbook_url: runbook.md#walletsyncverifyoverdue
