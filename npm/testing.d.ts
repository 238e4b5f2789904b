/** Fills every bucket of every limiter in this process, and empties the memory ledger. It never touches a real ledger. */
export function resetAll(): void;

/** Gives every limiter in this process an empty ledger in memory, in place of any other. */
export function useMemoryLedger(): void;
