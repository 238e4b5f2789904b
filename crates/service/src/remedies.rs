//! What to do about a setting that is missing or wrong, which differs from one host to another.

use crate::Platform::{self, Envoy, ForwardAuth, LambdaEdge, Node, Worker};

/// `name` is the secret's.
pub fn set_secret(platform: Platform, name: &str) -> String {
    match platform {
        Worker => format!("Set it with: npx wrangler secret put {name}"),
        Node => format!("Set {name} in the environment, or in the option `env`."),
        LambdaEdge => format!("Give {name} in the option `env`."),
        Envoy => format!("Set {name} in Envoy's environment, and list it in `host_env_keys`."),
        ForwardAuth => format!("Set {name} or {name}_FILE in the server's environment."),
    }
}

pub fn add_ledger(platform: Platform) -> &'static str {
    match platform {
        Worker => "bind RLTBE_LEDGER, or set RLTBE_LEDGER_URL",
        Node => "run `npx rltbe ledger`, and set RLTBE_LEDGER_URL to its address",
        _ => "set RLTBE_LEDGER_URL to a Worker or an `rltbe serve` that has one",
    }
}

pub fn add_binding(platform: Platform) -> &'static str {
    match platform {
        Worker => "Add it to wrangler's configuration, in this environment.",
        _ => "This host has no bindings, so give a URL alone.",
    }
}

pub fn add_live_rules(platform: Platform) -> &'static str {
    match platform {
        Worker => "Live rules need a KV namespace bound as RLTBE_CONFIG.",
        _ => "This host has no live rules. Change the rules that it is deployed with.",
    }
}

/// For a ledger that does not answer. `is_own` if this host holds it.
pub fn reach_ledger(platform: Platform, is_own: bool) -> &'static str {
    match platform {
        Worker if is_own => {
            "See the Durable Objects of this Worker in Cloudflare's dashboard, and whether the plan's daily limits are used up."
        }
        _ if is_own => "See whether the disk of the data folder is full.",
        Envoy => "See that the host at RLTBE_LEDGER_URL is up, and that a cluster has its name.",
        _ => {
            "See that the host at RLTBE_LEDGER_URL is up, and has the same RLTBE_LEDGER_TOKEN and RLTBE_SECRET."
        }
    }
}

pub fn give_address(platform: Platform) -> &'static str {
    match platform {
        Worker => {
            "On Cloudflare, turn off the managed transform \"Remove visitor IP headers\". If a gateway asks from behind a load balancer, list that in `trusted_proxies`, and have the gateway keep its X-Forwarded-For."
        }
        Node | LambdaEdge => {
            "Give the option `address`, which says where a request is from. On a Unix socket, have the proxy send X-Forwarded-For."
        }
        Envoy => "Have the listener take TCP connections, with `use_remote_address: true`.",
        ForwardAuth => {
            "Have the gateway add its client to X-Forwarded-For. If that is a load balancer, list it in `trusted_proxies`, and have the gateway keep what it says."
        }
    }
}

/// For rules that were not valid.
pub fn replace_rules(platform: Platform) -> &'static str {
    match platform {
        Worker => "Mend them, and deploy again or PUT /.rltbe/rules.",
        ForwardAuth => "Mend them, and send the server SIGHUP or PUT /.rltbe/rules.",
        Node | LambdaEdge | Envoy => "Mend them, and deploy again.",
    }
}
