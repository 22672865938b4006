// What is shown is all in the address's fragment, so links and the back button work.

/** @returns {Place} */
export function currentPlace() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const get = (/** @type {string} */ key) => fields.get(key) ?? "";
  return {
    pool: get("pool"),
    view: get("view") || "overview",
    search: get("search"),
    cursors: get("cursors"),
    name: get("name"),
    until: get("until"),
  };
}

/** @param {Partial<Place>} place */
export function link(place) {
  return `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value))}`;
}

/**
 * @param {Place} from
 * @param {string} id
 */
export function linkToLock(from, id) {
  return link({ pool: from.pool, view: "lock", name: id });
}
