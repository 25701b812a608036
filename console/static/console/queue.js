// While a step is under way the page follows it, unless someone is writing or the tab is hidden.
const FOLLOW_MILLISECONDS = 3000;
if (document.querySelector("[data-busy]")) {
  setInterval(() => {
    const writing = document.querySelector("textarea")?.value || document.activeElement.matches("input, textarea, select");
    if (!writing && !document.hidden) location.reload();
  }, FOLLOW_MILLISECONDS);
}
