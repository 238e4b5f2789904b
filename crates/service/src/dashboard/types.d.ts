// The shapes of what the Worker sends. They are kept here so that the Worker need not carry them.

export type Counts = { rule: string; allowed: number; denied: number; shadow_denied: number; degraded: number };
export type Offender = {
  rule: string;
  key: string;
  hash: string | null;
  tier: number | null;
  label?: string;
  refused: number;
};
export type Tally = {
  allowed: number;
  refused: number;
  evictions: number;
  ledger_errors: number;
  rules: Counts[];
  offenders: Offender[];
};
export type Rule = { name: string; limit: string; details: string[]; refuses: boolean; raised_by: string | null };
export type Entry = {
  id: string;
  rule: string;
  hash: string;
  label: string | null;
  rate?: string;
  burst?: number;
  quota?: string;
};
export type Override = Entry & { block?: boolean; exempt?: boolean; until: string | null; note: string | null };
export type Status = {
  isolate: string | null;
  now: number;
  bin_length: number;
  bins: number;
  history: { at: number; tally: Tally }[];
  total: Tally;
  keys: number;
  estimated_isolates: number;
  reporting_isolates: number;
  hints: string;
  source: string;
  revision: number;
  stored_at: number | null;
  guard: { revision: number; until: number } | null;
  has_ledger: boolean;
  has_live_rules: boolean;
  overrides_lack: string | null;
  rules: Rule[];
  warnings: string[];
};
export type Child = Node | string | false | null | undefined;
export type Client = {
  rule: string;
  hash: string;
  label: string | null;
  counted_as: string;
  is_certain: boolean;
  override: Override | null;
};
export type Budget = {
  rule: string;
  hash: string;
  tier: string | null;
  is_own: boolean;
  source: "ledger" | "samples" | "unreadable" | "isolate" | "unknown";
  quota?: string;
  limit: number;
  remaining: number;
  cost: number;
  reason: string | null;
  retry_after: number | null;
  reset_time: string;
};
export type Findings = {
  clients: Client[];
  budgets: Budget[];
  needs: { rule: string; give: string }[];
  refusal: string | null;
};
export type Revision = {
  revision: number;
  at: number | null;
  action: string | null;
  note: string | null;
  is_live: boolean;
};
