// No limiter at all.

export default {
  fetch: (request, { RLTBE_ORIGIN }) => fetch(RLTBE_ORIGIN + request.url.slice(request.url.indexOf("/", 8)), request),
};
