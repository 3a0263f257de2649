// The pages work without this. It only adds a button to each snippet.
for (const snippet of navigator.clipboard ? document.querySelectorAll(".snippet") : []) {
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: "Copy" });
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(snippet.querySelector("pre").textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
  snippet.append(button);
}
