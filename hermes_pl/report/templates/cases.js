const CAUSES = { "-1": "No known contact", "-2": "None: a source", "-3": "Others, each below 1%" };

function percent(chance) {
  if (chance > 0 && chance < 0.005) return "<1%";
  return chance < 1 && chance >= 0.995 ? ">99%" : `${Math.round(100 * chance)}%`;
}

// Fills the table of cases, and returns a function that opens the card of a node by its number in the result.
function listCases(cases, highlight) {
  const { spans, names, links } = cases;
  const [never, card] = [spans.first.length, document.getElementById("card")];
  const hasForecast = spans.observed < never - 1;
  const counting = (text) => (hasForecast ? `${text}, forecast included` : text);
  const by = (step) => `by ${spans.prefix}${spans.last[step]}`;
  const rowOf = new Map(cases.nodes.map((node, row) => [node, row]));
  const [causes, offspring] = [names.map(() => []), names.map(() => [])];
  links.infectee.forEach((infectee, link) => {
    causes[infectee].push(link);
    offspring[links.infector[link]]?.push(link);
  });

  function between(low, high) {
    if (high >= never) return `${spans.first[low]} or later, if at all`;
    return spans.first[low] === spans.last[high] ? spans.first[low] : `${spans.first[low]} to ${spans.last[high]}`;
  }

  function timeCell(step) {
    const forecast = step > spans.observed && step < never;
    if (step >= never) return { text: "", value: null };
    return { text: between(step, step) + (forecast ? " (forecast)" : ""), value: step, forecast };
  }

  // By node or other cause, with a pair's layers summed, and the likeliest first.
  function ranked(chosen, end) {
    const totals = new Map();
    for (const link of chosen) {
      const total = totals.get(links[end][link]) ?? { who: links[end][link], chance: 0, layers: [] };
      total.chance += links.probability[link];
      if (cases.layers.length > 1 && links.layer[link] >= 0) total.layers.push(cases.layers[links.layer[link]]);
      totals.set(total.who, total);
    }
    return [...totals.values()].filter(({ chance }) => chance > 0).sort((a, b) => b.chance - a.chance);
  }

  function linkTable(totals, isForecast) {
    const rows = totals.map(({ who, chance, layers }) => {
      const name = CAUSES[who] ?? make("button", { className: "node", onclick: () => open(who) }, names[who]);
      const notes = [...layers, ...(isForecast(who) ? ["forecast"] : [])].join(", ");
      const note = make("small", {}, notes && ` ${notes}`);
      return make("tr", {}, make("td", {}, name, note), make("td", {}, percent(Math.min(chance, 1))));
    });
    return make("table", {}, ...rows);
  }

  function isForecast(row) {
    return hasForecast && cases.infectedBefore[row] < cases.infected[row] / 2;
  }

  function facts(row) {
    const found = [[hasForecast ? `Forecast: infected ${by(never - 1)}` : "Infected", percent(cases.infected[row])]];
    if (hasForecast) found.unshift([`Infected ${by(spans.observed)}`, percent(cases.infectedBefore[row])]);
    for (const [event, [mean, low, high]] of Object.entries(cases.events)) {
      if (low[row] >= never) continue;
      const reach = Math.min(high[row], never - 1) > spans.observed ? ", reaching into the forecast" : "";
      const interval = low[row] === high[row] ? "" : ` (90%: ${between(low[row], high[row])}${reach})`;
      found.push([event, (timeCell(mean[row]).text || `Probably not ${by(never - 1)}`) + interval]);
    }
    if (cases.infectivity?.[row]) found.push(["Infectivity", `${cases.infectivity[row].toFixed(1)} times the mean`]);
    return make("table", {}, ...found.map(([name, text]) => make("tr", {}, make("td", {}, name), make("td", {}, text))));
  }

  function details(row) {
    if (!(row < cases.nodes.length)) return [make("p", {}, "This page has no room for it: see nodes.csv.")];
    if (cases.immune.includes(row)) return [make("p", {}, "Immune from the start.")];
    const parts = [facts(row)];
    if (causes[row].length) {
      const title = isForecast(row) ? "Forecast: who would infect it" : "Who infected it";
      parts.push(make("h3", {}, title), linkTable(ranked(causes[row], "infector"), () => false));
    }
    if (cases.infected[row] > 0) {
      parts.push(make("h3", {}, counting(`Whom it infected: ${cases.onward[row].toFixed(1)} expected`)));
      parts.push(linkTable(ranked(offspring[row], "infectee"), isForecast));
      if (cases.unlisted) parts.push(make("p", { className: "caption" }, "transmissions.csv may have more."));
    }
    return parts;
  }

  function open(row) {
    card.querySelector("h2").textContent = names[row] ?? "Another node";
    card.querySelector("div").replaceChildren(...details(row));
    card.hidden = false;
    card.scrollTop = 0;
    card.focus({ preventScroll: true });
    highlight(cases.nodes[row]);
  }

  function close() {
    card.hidden = true;
    highlight(undefined);
  }

  function cellsOf(row) {
    const chance = (values) => ({ text: percent(values[row]), value: values[row] });
    const [cause] = ranked(causes[row], "infector").filter(({ who }) => who > -3);
    const mark = isForecast(row) ? ", forecast" : "";
    const infector = cause ? `${CAUSES[cause.who] ?? names[cause.who]} (${percent(cause.chance)}${mark})` : "";
    return [
      { text: names[row], open: () => open(row) },
      ...(hasForecast ? [chance(cases.infectedBefore)] : []),
      { ...chance(cases.infected), forecast: hasForecast },
      ...Object.values(cases.events).map(([mean]) => timeCell(mean[row])),
      { text: infector, value: cause?.chance ?? null, forecast: isForecast(row) },
      chance(cases.source),
      { text: cases.onward[row].toFixed(1), value: cases.onward[row] },
    ];
  }

  const infected = hasForecast ? [`Infected ${by(spans.observed)}`, `Forecast: ${by(never - 1)}`] : ["Infected"];
  sortableTable(document.getElementById("lookup"), {
    titles: ["Node", ...infected, ...Object.keys(cases.events), "Likeliest cause", "A source", counting("Infected others")],
    rows: [...cases.nodes.keys()],
    cellsOf,
    sortBy: infected.length + 1,
    missing: cases.unlisted ? "The node may be among those that only nodes.csv has." : "",
  });
  card.querySelector("button").onclick = close;
  addEventListener("keydown", (event) => event.key === "Escape" && close());
  return (node) => open(rowOf.get(node));
}
