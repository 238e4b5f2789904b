// How a host or a request differs from one on Cloudflare. flags.rs reads these.

export const ELSEWHERE = 1;
export const NO_BODY = 2;
export const LAMBDA_EDGE = 4;
export const OWN_LOOKUP = 8;
export const MOUNTED = 16;
export const FOLLOWS_LIMITER = 32;
export const USER_FAILED = 64;
