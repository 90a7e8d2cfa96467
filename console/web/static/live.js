// Keeps the page up to date, by fetching it again and changing only what differs.
//
// An element marked data-keep in the new page stays as it is. So does one marked data-hold, while someone fills it in.

const PERIOD_MS = 400;
const FULL_PERIOD_MS = 15000; // between the refreshes that include the slow parts
const TIMEOUT_MS = 20000;

let tag = "";
let fullAt = Date.now();
let latest = 0;

const idOf = (node) => node.getAttribute?.("id");

function isHeld(element) {
  const isInUse = element.hasAttribute("data-edited") || element.querySelector("input:focus, select:focus");
  return element.hasAttribute("data-hold") && isInUse;
}

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (fresh.hasAttribute("data-keep") || isHeld(old) || old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const wanted = new Set([...fresh.children].map(idOf));
  const byId = new Map([...old.children].filter(idOf).map((child) => [idOf(child), child]));
  for (const [id, child] of byId) if (!wanted.has(id)) child.remove();
  let place = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const fits = place?.nodeName === child.nodeName && !idOf(place);
    const match = idOf(child) ? byId.get(idOf(child)) : fits ? place : null;
    // Text is dropped on the way to an element, since moving the element would close a menu that is open in it.
    while (match && place !== match && place?.nodeType === Node.TEXT_NODE) {
      place = place.nextSibling;
      (place?.previousSibling ?? old.lastChild).remove();
    }
    if (match) morph(match, child);
    if (match && match === place) place = place.nextSibling;
    else old.insertBefore(match ?? child, place);
  }
  while (place?.nextSibling) place.nextSibling.remove();
  place?.remove();
}

async function refresh(isFull = true) {
  const number = ++latest;
  const headers = isFull ? {} : { "X-Quick": "1", "If-None-Match": tag };
  try {
    const response = await fetch(location.href, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (response.status === 401) return location.reload();
    const text = await response.text();
    document.getElementById("connection").hidden = response.status < 500;
    if (!response.ok || number !== latest) return;
    const focused = document.activeElement;
    tag = response.headers.get("ETag");
    if (isFull) fullAt = Date.now();
    morph(document.getElementById("page"), new DOMParser().parseFromString(text, "text/html").getElementById("page"));
    if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  } catch {
    document.getElementById("connection").hidden = false;
  }
}

// Makes the page current after a change, and keeps it so even if a quick refresh overtakes this one.
export function refreshAll() {
  fullAt = 0;
  return refresh();
}

async function poll() {
  if (!document.hidden) await refresh(Date.now() - fullAt > FULL_PERIOD_MS);
  setTimeout(poll, PERIOD_MS);
}

if (document.querySelector("[data-live]")) setTimeout(poll, PERIOD_MS);
