// A link to a failure opens its log.

for (const link of select('a[href^="#failure-"]')) {
  link.addEventListener("click", () => (document.querySelector(link.hash).open = true));
}
