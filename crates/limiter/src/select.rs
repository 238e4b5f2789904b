//! Match: which limits apply to a request, under which keys and at what cost.

use crate::answer::Problem;
use crate::ledger::Terms;
use crate::{Check, Decision, Limiter, Reason};
use rltbe_engine::{Connection, Time, Tokens};
use rltbe_ledger::overrides::Effect;
use rltbe_meter::llm::{Call, Prompt};
use rltbe_rules::file::{Action, Isolates, Mode, Rule, Upfront};
use rltbe_rules::value::CostSource;
use rltbe_rules::{Facts, Fault, Limit, PREFLIGHT, Readings, Request, Secret, Size};
use std::rc::Rc;

impl Limiter {
    /// Lists the limits that apply, and changes nothing else. It fails only to ask for more facts,
    /// and has then listed those limits that it could.
    #[inline]
    pub fn select(&self, request: &impl Request, decision: &mut Decision) -> Result<(), Fault> {
        self.select_among(request, decision, |_| true)
    }

    /// As [`Self::select`], among the rules that are `wanted`.
    #[inline]
    pub fn select_among(
        &self,
        request: &impl Request,
        decision: &mut Decision,
        wanted: impl Fn(&Rule) -> bool,
    ) -> Result<(), Fault> {
        self.clear(decision);
        let facts = Facts::new(request, &self.rules);
        let mut needs = match self.rules.exempts(&facts) {
            Ok(true) => return Ok(()),
            // The other rules must be able to hold back lookups that an exemption asks for.
            result @ (Ok(false) | Err(Fault::NeedsCustomer)) => result.map(drop),
            Err(fault) => return Err(fault),
        };
        let (mut adaptive, mut candidates) = (false, std::mem::take(&mut decision.candidates));
        self.rules.candidates(&facts, &mut candidates);
        decision.is_preflight = facts.is_preflight();
        for &at in candidates.iter().filter(|&&at| wanted(self.rules.rule(at))) {
            let rule = self.rules.rule(at);
            if decision.is_preflight && &*rule.name != PREFLIGHT && !rule.applies_to_preflights() {
                self.check_for_block(at, &facts, decision);
                continue;
            }
            adaptive |= rule.adaptive.is_some();
            facts.insist(rule.is_strict() || rule.action == Action::Block);
            match self.check(at, &facts, decision) {
                Ok(()) => {}
                Err(why @ Fault::Rejected(..)) => self.reject(at, why, &facts, decision),
                Err(Fault::Unreadable(part)) if rule.is_strict() => {
                    let why = format!("The request's cf.{} cannot be read.", part.name());
                    self.reject(at, Fault::Rejected(503, why), &facts, decision);
                }
                Err(Fault::Unreadable(part)) => decision.skipped.push((at, part)),
                // A body is read last, since what is fetched before may refuse the request.
                Err(fault) if needs == Err(Fault::NeedsBody) => needs = Err(fault),
                Err(fault) => needs = needs.and(Err(fault)),
            }
        }
        decision.candidates = candidates;
        if self.rules.fleet.isolates != Isolates::Declared(1) && !decision.checks.is_empty() {
            decision.connection = Connection(self.secret.connection(&facts));
        }
        if adaptive {
            decision.client = self.secret.client(&facts);
        }
        needs
    }

    /// Selects one limit for a key that the caller has already worked out. Each connection
    /// counts as a client of its own.
    #[inline]
    pub fn select_key(
        &self,
        place: usize,
        key: &[u8],
        cost: Tokens,
        connection: Connection,
        decision: &mut Decision,
    ) {
        self.clear(decision);
        if let Some(limit) = self.rules.limits().get(place) {
            let digest = self.digest_secret().hash(limit.bucket, key);
            if let Some(check) = self.add_check(place, limit, digest, &mut decision.checks) {
                check.cost = cost;
            }
        }
        (decision.connection, decision.client) = (connection, connection.0);
    }

    #[inline]
    fn clear(&self, decision: &mut Decision) {
        if !decision.rules.as_ref().is_some_and(|rules| Rc::ptr_eq(rules, &self.rules)) {
            decision.rules = Some(Rc::clone(&self.rules));
        }
        decision.checks.clear();
        decision.own_limits.clear();
        decision.skipped.clear();
        decision.rejection = None;
        decision.is_preflight = false;
        (decision.refused, decision.answered, decision.failed) = (false, false, false);
        decision.at = Time::ZERO;
    }

    /// Adds the check of rule `at` to the decision, if the rule applies.
    #[inline]
    fn check(
        &self,
        at: usize,
        facts: &Facts<impl Request>,
        decision: &mut Decision,
    ) -> Result<(), Fault> {
        let rule = self.rules.rule(at);
        if !rule.applies(facts)? {
            return Ok(());
        }
        if rule.action == Action::Block {
            self.block(at, facts, decision);
            return Ok(());
        }
        // A request with no key is turned away before its body is read to choose a tier.
        let without_key = |needs| rule.digest(facts, self.secret, 0).err().unwrap_or(needs);
        let place = self.rules.limit_for(at, facts).map_err(without_key)?;
        let Some(usual) = self.rules.limits().get(place) else { return Ok(()) };
        let own = self.rules.own_limit(usual, facts)?;
        let Some(digest) = rule.digest(facts, self.digest_secret(), usual.bucket)? else {
            return Ok(());
        };
        self.can_judge(rule, facts)?;
        let needs_hash = rule.mode() != Mode::Estimated
            || rule.concurrency.is_some()
            || own.is_some()
            || !self.overrides.is_empty();
        let is_hash = usual.bucket == usual.owner || !needs_hash;
        let hash = if is_hash { digest } else { self.hash(rule, usual, facts).unwrap_or(digest) };
        if !self.add_client(place, own, [hash, digest], decision) {
            return Ok(());
        }
        let Decision { checks, own_limits, .. } = decision;
        let Some(check) = checks.last_mut() else { return Ok(()) };
        let limit = own_limits.last().filter(|_| check.has_own_limit()).unwrap_or(usual);
        self.price(rule, limit, facts, check).inspect_err(|_| drop(checks.pop()))?;
        // The rule is listed first, so that it can refuse before anything is fetched for its label.
        rule.label.as_ref().map_or(Ok(()), |label| label.is_ready(facts))
    }

    /// The key of a rule that blocks only names the client: in the log, and for an override that exempts it.
    #[cold]
    fn block(&self, at: usize, facts: &Facts<impl Request>, decision: &mut Decision) {
        let (rule, place) = (self.rules.rule(at), self.rules.first_limit(at));
        let hash = self.rules.limits().get(place).and_then(|limit| self.hash(rule, limit, facts));
        if self.add_client(place, None, [hash.unwrap_or(0); 2], decision)
            && let Some(check) = decision.checks.last_mut()
        {
            check.over = Some(Reason::Blocked);
            decision.rejection = Some(Problem::blocked_by(rule));
        }
    }

    /// Fails if the rule could only pretend to hold the request.
    #[inline]
    fn can_judge(&self, rule: &Rule, facts: &Facts<impl Request>) -> Result<(), Fault> {
        if let Some(lack) = self.ledger_lack.as_ref().filter(|_| rule.insists_on_ledger()) {
            let why = format!("The limit \"{}\" cannot be checked. {lack}", rule.name);
            return Err(Fault::Rejected(503, why));
        }
        if rule.follows_response() && rule.refuses() {
            facts.request.promises_response()?;
        }
        Ok(())
    }

    /// A rule that does not charge for a preflight still refuses that of an address which is blocked under it.
    #[cold]
    fn check_for_block(&self, at: usize, facts: &Facts<impl Request>, decision: &mut Decision) {
        let (rule, place) = (self.rules.rule(at), self.rules.first_limit(at));
        if self.overrides.is_empty() || !rule.is_by_address() {
            return;
        }
        let applies =
            matches!(rule.when.first_miss(facts, Readings::Any), Ok(None | Some("method")));
        let is_blocked = |hash: &u64| {
            let effect = self.overrides.get(*hash).and_then(|held| self.overrides.effect(held));
            applies && rule.refuses() && matches!(effect, Some(Effect::Block))
        };
        let hash = self.rules.limits().get(place).and_then(|limit| self.hash(rule, limit, facts));
        if let Some(hash) = hash.filter(is_blocked) {
            self.add_client(place, None, [hash, hash], decision);
        }
    }

    /// Fills in the cost, and what else a check takes from the request.
    #[inline]
    fn price(
        &self,
        rule: &Rule,
        limit: &Limit,
        facts: &Facts<impl Request>,
        check: &mut Check,
    ) -> Result<(), Fault> {
        let is_always_served =
            check.is_exempt() || limit.quota.is_some() && rule.action != Action::Refuse;
        let Prompt { guess, own: prompt, call } = match rule.cost.upfront(facts, limit.burst) {
            // A body that cannot be read must not make the request free.
            Err(Fault::Rejected(..)) if is_always_served => Prompt::of(1.0),
            priced => priced?,
        };
        let needs_count = rule.cost.source() == Some(&CostSource::Llm) || guess == 0.0;
        if call == Call::Deferred && needs_count && rule.is_strict() && !is_always_served {
            let why = "The tokens of a call in the background, or over a WebSocket, cannot be counted. Make an ordinary call, or a stream.";
            return Err(Fault::Rejected(400, why.to_owned()));
        }
        (check.cost, check.prompt, check.call) = (guess, prompt, call);
        check.may_reset = rule.count.as_ref().is_some_and(|count| !count.reset.is_empty())
            && rule.may_reset(facts);
        // The digest is then this isolate's own, so that the log gives nothing away.
        if self.fleet_secret.is_none() && self.rules.fleet.hints {
            check.hinted =
                rule.digest(facts, self.no_secret, limit.bucket)?.unwrap_or(check.digest);
        }
        if let Some(terms) = &mut check.terms {
            let day = rule.first_day(facts)?;
            terms.limit.first_day = day.unwrap_or(1);
            terms.limit.label = rule.label_of(facts);
            let is_enforced = rule.action == Action::Refuse && !terms.is_exempt;
            terms.is_guess = is_enforced && rule.cost.upfront == Upfront::Llm;
            terms.is_held = is_enforced && rule.cost.settle.is_some();
            check.has_odd_day = day.is_none();
        }
        Ok(())
    }

    /// Adds the check of one client under the limit at `place`. False if it is exempt from a rate.
    #[inline]
    fn add_client(
        &self,
        place: usize,
        own: Option<Limit>,
        [hash, digest]: [u64; 2],
        decision: &mut Decision,
    ) -> bool {
        let is_ordinary =
            |usual: &&Limit| own.is_none() && usual.quota.is_none() && self.overrides.is_empty();
        match self.rules.limits().get(place).filter(is_ordinary) {
            Some(usual) => self
                .add_check(place, usual, digest, &mut decision.checks)
                .map(|check| check.hash = hash),
            None => self.add_particular(place, own, [hash, digest], decision),
        }
        .is_some()
    }

    /// The same under a quota, the client's `own` limit or an override.
    #[inline(never)]
    fn add_particular(
        &self,
        place: usize,
        mut own: Option<Limit>,
        [hash, mut digest]: [u64; 2],
        decision: &mut Decision,
    ) -> Option<()> {
        let usual = self.rules.limits().get(place)?;
        let (rule, held) = (self.rules.rule(usual.rule), self.overrides.get(hash));
        // A customer whose figures change keeps what it has used, as when an exact rule's own change.
        if let Some(own) = own.as_mut().filter(|_| rule.mode() == Mode::Exact) {
            own.bucket = own.owner;
        }
        let (mut over, mut is_exempt) = (None, false);
        match held.and_then(|held| self.overrides.effect(held)) {
            // What a quota serves is counted all the same, as forgiven.
            Some(Effect::Exempt) if usual.quota.is_some() => is_exempt = true,
            Some(Effect::Exempt) => return None,
            // A quota that has since stopped refusing must still bill what it serves.
            Some(Effect::Block) if usual.quota.is_some() && rule.action != Action::Refuse => {}
            Some(Effect::Block) => over = Some(Reason::Blocked),
            Some(Effect::Resize(figures)) => {
                let size = held.and_then(|held| held.size(figures, rule));
                own = size.map(|size| usual.resized(size)).or(own);
            }
            None => {}
        }
        if over.is_some() && rule.action == Action::Refuse {
            let why = format!("This client is blocked under the limit \"{}\".", rule.name);
            decision.rejection = Some(Problem::new(403, why));
        }
        // So that a hash is enough to find the bucket.
        if let Some(own) = own.as_ref().filter(|own| own.quota.is_none()) {
            digest = match own.bucket == own.owner && rule.mode() == Mode::Exact {
                true => hash,
                false => self.digest_secret().hash(own.bucket, &hash.to_le_bytes()),
            };
        }
        let limit = own.as_ref().unwrap_or(usual);
        let check = self.add_check(place, limit, digest, &mut decision.checks)?;
        (check.hash, check.over) = (hash, over);
        check.terms =
            Terms::new(rule, limit, held.map_or(0, |held| held.standing.reset), is_exempt);
        if let Some(held) = held {
            // Hints of what the key spent before its reset go by another name.
            (check.hinted, check.was_reset) =
                (digest ^ held.standing.reset, held.standing.reset > 0);
        }
        if let Some(own) = own {
            check.own_limit = u16::try_from(decision.own_limits.len()).ok();
            decision.own_limits.push(own);
        }
        Some(())
    }

    /// Selects the limits at these places for clients that an operator names. Each has its own size
    /// if it has one, its hash, and its digest.
    pub fn select_clients(
        &self,
        clients: &[(usize, Option<&Size>, [u64; 2])],
        decision: &mut Decision,
    ) {
        self.clear(decision);
        for &(place, size, digests) in clients {
            let own = self.rules.limits().get(place).zip(size).map(|(usual, it)| usual.resized(it));
            let is_added = self.add_client(place, own, digests, decision);
            let check = decision.checks.pop_if(|_| is_added);
            let is_new = |new: &Check| {
                decision.checks.iter().all(|it| (it.digest, it.hash) != (new.digest, new.hash))
            };
            decision.checks.extend(check.filter(is_new));
        }
    }

    /// Notes that rule `at` cannot be applied, through the client's fault or the limiter's.
    #[cold]
    fn reject(&self, at: usize, why: Fault, facts: &Facts<impl Request>, decision: &mut Decision) {
        let is_ours = matches!(why, Fault::Rejected(503, _));
        let reason = if is_ours { Reason::CannotJudge } else { Reason::BadKey };
        if self.rules.rule(at).refuses() {
            decision.rejection.get_or_insert_with(|| why.into());
        }
        let limit = self.rules.limit_for(at, facts).unwrap_or(self.rules.first_limit(at));
        decision.checks.push(Check { limit, over: Some(reason), ..Check::default() });
    }

    /// A check is large, so it is filled in where it will stay.
    #[inline]
    fn add_check<'a>(
        &self,
        place: usize,
        limit: &Limit,
        digest: u64,
        checks: &'a mut Vec<Check>,
    ) -> Option<&'a mut Check> {
        let key = match (limit.quota, self.rules.rule(limit.rule).mode()) {
            (Some(quota), _) => self.meter_key(digest, quota.period),
            // What an isolate knows of an exact key's level says nothing under another burst.
            (None, Mode::Exact) => self.local_key(digest) ^ limit.allowance.burst.to_bits(),
            (None, _) => self.local_key(digest),
        };
        checks.resize_with(checks.len() + 1, Check::default);
        let check = checks.last_mut()?;
        (check.limit, check.digest, check.hash, check.hinted, check.key, check.cost) =
            (place, digest, digest, digest, key, 1.0);
        Some(check)
    }

    #[inline]
    pub fn digest_secret(&self) -> Secret {
        self.fleet_secret.unwrap_or(self.secret)
    }

    /// The digest of the rule and the request's key alone, which is the same in every tier.
    pub fn hash(&self, rule: &Rule, limit: &Limit, facts: &Facts<impl Request>) -> Option<u64> {
        rule.digest(facts, self.digest_secret(), limit.owner).ok()?
    }

    /// Whoever knows the fleet's secret still cannot aim at one chain of this isolate's table.
    #[inline]
    pub(crate) fn local_key(&self, digest: u64) -> u64 {
        if self.fleet_secret.is_some() {
            self.secret.hash(0, &digest.to_le_bytes())
        } else {
            digest
        }
    }
}

impl Decision {
    /// Gives the check of a rule its hash, which selecting works out only if it needs it.
    pub fn name_client(&mut self, rule: usize, hash: u64) {
        let checks = self.each_mut().filter(|(_, limit, _)| limit.rule == rule);
        checks.for_each(|(.., check)| check.hash = hash);
    }

    /// Says that no response will be seen, so that nobody is told to wait for this request to settle.
    pub fn expect_no_response(&mut self) {
        for terms in self.checks.iter_mut().filter_map(|check| check.terms.as_mut()) {
            terms.is_held = false;
        }
    }

    /// Replaces the cost under every limit selected, for a caller who knows it better.
    pub fn set_cost(&mut self, cost: Tokens) {
        for check in &mut self.checks {
            check.cost = cost;
            check.terms.iter_mut().for_each(|terms| terms.is_guess = false);
        }
    }
}
