// Replaces the live parts of the page, and so leaves the search form and the scroll position alone.
setInterval(async () => {
  const fresh = await fetch(location.href, { signal: AbortSignal.timeout(9000) })
    .then(async (reply) => new DOMParser().parseFromString(await reply.text(), "text/html"))
    .catch(() => null);
  const parts = [...document.querySelectorAll("[data-live]")];
  const isWhole = parts.every((part) => fresh?.getElementById(part.id));
  document.getElementById("unreachable").hidden = isWhole;
  document.body.classList.toggle("unreachable", !isWhole);
  for (const part of isWhole ? parts : []) {
    const isSelected = !getSelection().isCollapsed && getSelection().containsNode(part, true);
    const focused = part.contains(document.activeElement) && document.activeElement.href;
    if (isSelected) continue;
    const next = fresh.getElementById(part.id);
    part.replaceWith(next);
    [...next.querySelectorAll("a")].find((link) => link.href === focused)?.focus();
  }
}, 10000);
