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
