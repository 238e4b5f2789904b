// Tokens signed by Node's crypto, which shares no code with the Worker's.

import { createHmac, sign } from "node:crypto";

const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");

export function token(claims, key, header = {}) {
  const alg = typeof key === "string" ? "HS256" : { rsa: "RS256", ec: "ES256" }[key.asymmetricKeyType];
  const signed = `${encode({ alg, typ: "JWT", ...header })}.${encode(claims)}`;
  const signature =
    alg === "HS256"
      ? createHmac("sha256", key).update(signed).digest()
      : sign("sha256", Buffer.from(signed), { key, dsaEncoding: "ieee-p1363" });
  return `${signed}.${signature.toString("base64url")}`;
}

export const bearer = (text) => ({ headers: { authorization: `Bearer ${text}` } });
