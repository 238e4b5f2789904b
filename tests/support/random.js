/** A seeded source of numbers from 0 to 1, with `pick` for an item of a list. */
export function seeded(seed) {
  let state = seed;
  const random = () => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return state / 2 ** 32;
  };
  return Object.assign(random, { pick: (list) => list[Math.floor(random() * list.length)] });
}
