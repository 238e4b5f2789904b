import type { Found, MiddlewareOptions, RulesFile } from "./index.js";

export type EdgeHeaders = Record<string, { key?: string; value: string }[]>;

export interface EdgeRequest {
  clientIp: string;
  method: string;
  uri: string;
  querystring: string;
  headers: EdgeHeaders;
  /** Present if the trigger includes the body. */
  body?: { data: string; encoding: string; inputTruncated: boolean };
}

export interface EdgeOptions extends Omit<MiddlewareOptions<string, EdgeRequest>, "rules"> {
  /** Finds a request's customer, in place of the rules' `customers`. */
  customer?: (request: EdgeRequest) => Found;
}

/** The handler of a viewer-request trigger. Lambda@Edge has no environment, so settings go in `options.env`. */
export function viewerRequest(
  rules: RulesFile,
  options?: EdgeOptions,
): <Request extends EdgeRequest>(event: {
  Records: { cf: { request: Request } }[];
}) => Promise<Request | { status: string; headers: EdgeHeaders; body: string }>;
