//! SIGHUP, which operators send out of habit after rotating a credential.

use super::wallet::Wallet;
use crate::support::wait;

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn each_sighup_is_logged_and_work_goes_on() {
    let wallet = Wallet::new(1, 30);
    let mut worker = wallet.start();
    wallet.under_traffic(|| {
        for count in 1..=2 {
            worker.signal("HUP");
            wait::until("a `hangup-ignored` line", || {
                assert!(worker.is_running(), "SIGHUP ended the worker");
                worker.logged("hangup-ignored").len() == count
            });
        }
    });
    wallet.assert_converges();
    assert_eq!((worker.logged("assigned").len(), worker.errors()), (1, Vec::new()));
    worker.stop();
}
