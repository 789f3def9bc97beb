// A click on a heading sorts a table of class "sortable". A cell's data-sort overrides its text.
for (const table of document.querySelectorAll("table.sortable")) {
  const headings = [...table.tHead.rows[0].cells];

  headings.forEach((heading, column) => {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);

    button.addEventListener("click", () => {
      const isNumber = heading.classList.contains("number");
      const order = heading.getAttribute("aria-sort");
      const descending = order ? order === "ascending" : isNumber;
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", descending ? "descending" : "ascending");

      const key = (row) => row.cells[column].dataset.sort ?? row.cells[column].textContent;
      const number = (row) => parseFloat(key(row)) || 0;
      const compare = (a, b) => (isNumber ? number(a) - number(b) : key(a).localeCompare(key(b)));
      const rows = [...table.tBodies[0].rows];
      rows.sort((a, b) => (descending ? compare(b, a) : compare(a, b)));
      table.tBodies[0].append(...rows);
    });
  });
}
