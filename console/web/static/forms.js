// Sends each form marked data-api to the API as JSON, and applies those marked data-filter as they are typed.
//
// A button may override its form's data-api, data-method, data-confirm and data-done, and data-omit names fields to leave
// out. A form with a file sends only that. data-then is a page to go to, with the answer added to its address.

import { refreshAll } from "./live.js";

const TOAST_MS = 4000;
let toastTimer;

function toast(text, isError) {
  const element = document.getElementById("toast");
  element.textContent = text;
  element.classList.toggle("bad", isError);
  element.hidden = !text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.hidden = true), isError ? 3 * TOAST_MS : TOAST_MS);
}

function valueOf(field) {
  if ("json" in field.dataset) return JSON.parse(field.value);
  if (field.type === "number") return field.valueAsNumber * (field.dataset.scale ?? 1);
  return field.type === "checkbox" ? field.checked : field.value || null;
}

function bodyOf(form, button) {
  const [body, omitted] = [{}, button.dataset.omit?.split(" ") ?? []];
  for (const field of form.elements) {
    if (!field.name || omitted.includes(field.name) || (field.type === "submit" && field !== button)) continue;
    if ("list" in field.dataset) body[field.name] = [...(body[field.name] ?? []), ...(field.checked ? [valueOf(field)] : [])];
    else body[field.name] = valueOf(field);
  }
  return body;
}

export async function callApi(address, options) {
  const response = await fetch(address, options).catch(() => {
    throw new Error("The console cannot be reached.");
  });
  const isJson = response.headers.get("Content-Type") === "application/json";
  const answer = isJson ? await response.json() : { error: await response.text() };
  if (!response.ok) throw new Error(answer.error.replace(/^./, (first) => first.toUpperCase()).replace(/\.?$/, "."));
  return answer;
}

function showLink(token) {
  const field = document.querySelector("#new-link input");
  field.parentElement.hidden = false;
  field.value = `${location.origin}/login?token=${token}`;
  field.select();
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if ("filter" in form.dataset) event.preventDefault();
  if (!form.dataset.api) return;
  event.preventDefault();
  const button = event.submitter;
  const { api, method = "POST", confirm: question, done = "", then } = { ...form.dataset, ...button.dataset };
  if (form.ariaBusy || (question && !confirm(question))) return;
  form.ariaBusy = "true";
  try {
    const json = new Blob([JSON.stringify(bodyOf(form, button))], { type: "application/json" });
    const answer = await callApi(api, { method, body: form.querySelector("[type=file]")?.files[0] ?? json });
    if (then) {
      form.ariaBusy = null;
      return location.assign(`${then}${then.includes("?") ? "&" : "?"}${new URLSearchParams(answer)}`);
    }
    toast(done, false);
    delete form.dataset.edited;
    if (form.contains(document.activeElement)) button.focus();
    form.reset();
    if (answer.token) showLink(answer.token);
    await refreshAll();
  } catch (error) {
    toast(error.message, true);
  }
  form.ariaBusy = null;
});

document.addEventListener("input", ({ target: { form } }) => {
  if (!form) return;
  form.dataset.edited = "";
  if (form.elements.until) form.elements.until.min = form.elements.since.value; // an export cannot show an error
  if ("filter" in form.dataset) {
    const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
    history.replaceState(null, "", `?${query}`);
    refreshAll();
  }
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, select")) {
    event.preventDefault();
    search.focus();
  }
});
