//! The holder of a pass is judged in a bucket of its own, in place of its key's.

use super::{Selector, keep_own_limit};
use crate::Decision;
use crate::passes::Claim;
use rltbe_rules::{BucketId, Facts, KeyBytes, LimitId};

impl Selector<'_> {
    /// For the decision's last check, which is that of `key`.
    #[inline(never)]
    pub(super) fn look_for_pass(
        &self,
        key: &KeyBytes,
        facts: &Facts,
        decision: &mut Decision,
    ) -> Option<()> {
        // A client that is blocked stays so.
        let check = decision.checks.last().filter(|check| check.over().is_none())?;
        let terms = self.rules.passes.as_ref()?.of_rule(check.rule)?;
        let BucketId(hashed_key) = key.bucket(self.secrets.for_ids(), LimitId(terms.scope));
        let claim = Claim::new(terms, hashed_key, facts, self.secrets, self.ledger_time)?;
        let Some(holder) = claim.holder() else {
            decision.checks.last_mut()?.claim = Some(claim.into());
            return Some(());
        };

        let keys_check = decision.checks.pop()?;
        let in_force = match keys_check.own_limit {
            Some(at) => decision.own_limits.get(usize::from(at))?,
            None => self.rules.limits().get(keys_check.limit)?,
        };
        let own = terms.size.as_ref().map(|size| in_force.resized(size));
        // The ledger does not know which buckets are a client's holders', so a reset gives each a new one.
        let client = keys_check.client();
        let name = [holder, self.overrides.last_reset(client)].map(u64::to_le_bytes);
        let beside = if own.is_some() { client.own_bucket() } else { keys_check.bucket() };
        let bucket = BucketId(self.secrets.for_ids().hash(beside.0, name.as_flattened()));
        let limit = own.as_ref().unwrap_or(in_force);
        let check =
            self.push_check(keys_check.limit, limit, client, bucket, &mut decision.checks)?;
        check.claim = Some(claim.into());
        check.own_limit = match own {
            Some(own) => keep_own_limit(own, &mut decision.own_limits),
            None => keys_check.own_limit,
        };
        Some(())
    }
}
