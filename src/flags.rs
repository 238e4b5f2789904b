//! How a host or a request differs from one on Cloudflare, as `js/flags.js` says it.

use rltbe_service::{Platform, Sight};

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Flags(pub u8);

pub const ELSEWHERE: u8 = 1;
const NO_BODY: u8 = 2;
const LAMBDA_EDGE: u8 = 4;
pub const OWN_LOOKUP: u8 = 8;
/// The request has come through middleware.
pub const MOUNTED: u8 = 16;
// `Mount` says what these mean.
pub const FOLLOWS_LIMITER: u8 = 32;
pub const USER_FAILED: u8 = 64;

impl Flags {
    pub fn has(self, flag: u8) -> bool {
        self.0 & flag != 0
    }

    pub fn platform(self) -> Platform {
        if self.has(LAMBDA_EDGE) {
            Platform::LambdaEdge
        } else if self.has(ELSEWHERE) {
            Platform::Node
        } else {
            Platform::Worker
        }
    }

    pub fn sight(self) -> Sight {
        Sight { body: !self.has(NO_BODY), ..self.platform().sight() }
    }
}
