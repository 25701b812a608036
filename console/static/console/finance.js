// Parts marked data-live are renewed from the server: while one is data-busy, and when a data-previews form changes.
const POLL_MILLISECONDS = 1000;
let latest = 0;

async function renew(options) {
  const turn = ++latest;
  const html = await (await fetch(location.href, options)).text();
  if (turn !== latest) return;
  const fresh = new DOMParser().parseFromString(html, "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    if (next) part.replaceWith(next);
  }
}

async function poll() {
  // A restart of the server must not end the watch.
  if (document.querySelector("[data-busy]") && !document.hidden) await renew().catch(() => {});
  setTimeout(poll, POLL_MILLISECONDS);
}
setTimeout(poll, POLL_MILLISECONDS);

document.addEventListener("change", ({ target }) => {
  // A text box changes as the pointer goes down on a button, which must still be there when it comes up.
  if (target.matches("[data-previews] :is(select, [type=checkbox])")) {
    renew({ method: "POST", body: new URLSearchParams(new FormData(target.form)) });
  }
});
document.addEventListener("change", (event) => {
  const input = event.target;
  if (!input.dataset.mostBytes) return;
  const tooLarge = input.files[0]?.size > Number(input.dataset.mostBytes);
  input.setCustomValidity(tooLarge ? "This is past the limit. Zip it, or use cuadre import_report." : "");
  input.reportValidity();
}, { capture: true });
document.addEventListener("submit", ({ target }) => {
  target.querySelector("[data-while-sending]")?.removeAttribute("hidden");
});
