//! Instants, durations and rates, kept apart by type.

use core::ops::{Add, Mul, Sub};
use serde::{Deserialize, Serialize};

/// What a request costs and a bucket holds.
pub type Tokens = f64;

/// An instant, counted from the Unix epoch or from the start of a simulation.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Time(f64);

/// A length of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Span(f64);

/// Tokens per unit of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Rate(f64);

impl Time {
    pub const ZERO: Self = Self(0.0);

    pub const fn from_millis(millis: f64) -> Self {
        Self(millis)
    }

    pub const fn as_millis(self) -> f64 {
        self.0
    }

    /// The time passed since `earlier`: none if the clock has stepped back.
    #[inline]
    pub fn since(self, earlier: Self) -> Span {
        (self - earlier).max(Span::ZERO)
    }

    #[inline]
    pub fn max(self, other: Self) -> Self {
        if other > self { other } else { self }
    }

    #[inline]
    pub fn min(self, other: Self) -> Self {
        if other < self { other } else { self }
    }
}

impl Span {
    pub const ZERO: Self = Self(0.0);
    pub const SECOND: Self = Self(1000.0);

    pub const fn millis(millis: f64) -> Self {
        Self(millis)
    }

    pub const fn secs(secs: f64) -> Self {
        Self(secs * 1000.0)
    }

    pub const fn as_millis(self) -> f64 {
        self.0
    }

    pub const fn as_secs(self) -> f64 {
        self.0 / 1000.0
    }

    /// Seconds, rounded up, so that a client who waits them has waited long enough.
    pub fn whole_secs(self) -> u64 {
        libm::ceil(self.as_secs()) as u64
    }

    #[inline]
    pub fn max(self, other: Self) -> Self {
        if other > self { other } else { self }
    }

    #[inline]
    pub fn min(self, other: Self) -> Self {
        if other < self { other } else { self }
    }
}

impl Rate {
    pub const fn new(count: Tokens, period: Span) -> Self {
        Self(count / period.0)
    }

    /// The tokens that arrive during `span`.
    #[inline]
    pub const fn over(self, span: Span) -> Tokens {
        self.0 * span.0
    }

    /// How long `tokens` take to arrive.
    #[inline]
    pub const fn time_for(self, tokens: Tokens) -> Span {
        Span(tokens / self.0)
    }
}

macro_rules! operator {
    ($left:ident, $op:ident::$method:ident, $right:ident => $output:ident) => {
        impl $op<$right> for $left {
            type Output = $output;
            #[inline]
            fn $method(self, right: $right) -> $output {
                $output(self.0.$method(right.0))
            }
        }
    };
    ($scaled:ident * f64) => {
        impl Mul<f64> for $scaled {
            type Output = Self;
            #[inline]
            fn mul(self, factor: f64) -> Self {
                Self(self.0 * factor)
            }
        }
    };
}

operator!(Time, Add::add, Span => Time);
operator!(Time, Sub::sub, Time => Span);
operator!(Time, Sub::sub, Span => Time);
operator!(Span, Add::add, Span => Span);
operator!(Span, Sub::sub, Span => Span);
operator!(Span * f64);
operator!(Rate * f64);
