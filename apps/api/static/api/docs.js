// Swagger UI leaves its menus without names, and its examples out of the keyboard's reach.
const reference = document.getElementById("swagger-ui");
new MutationObserver(() => {
  for (const row of reference.querySelectorAll("[data-param-name]")) {
    row.querySelector("select")?.setAttribute("aria-label", row.dataset.paramName);
  }
  for (const example of reference.querySelectorAll("pre")) example.tabIndex = 0;
}).observe(reference, { childList: true, subtree: true });
