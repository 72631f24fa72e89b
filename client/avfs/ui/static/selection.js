// Keeping the reader's selected text while every element under it is replaced.

function textNodes(root) {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  return nodes;
}

/** The row or card that a node is in. Other rows may come and go around it. */
function scopeOf(node) {
  const { row, name } = node.parentElement.closest("[data-row], [data-name]")?.dataset ?? {};
  return row ?? name;
}

/** Describe a place in a text node. The result finds that place among the nodes of a later drawing. */
function bookmark(nodes, node, offset) {
  const [text, scope] = [node.data, scopeOf(node)];
  const alike = (among) => among.filter((other) => other.data.startsWith(text) && scopeOf(other) === scope);
  const index = alike(nodes).indexOf(node);
  return (later) => [alike(later)[index], offset];
}

export function keepingSelection(root, draw) {
  const selection = getSelection();
  const range = selection.isCollapsed ? null : selection.getRangeAt(0);
  const nodes = range ? textNodes(root) : [];
  const selected = nodes.filter((node) => range.intersectsNode(node));
  if (!selected.length) return draw();
  const [first, last] = [selected[0], selected.at(-1)];
  const start = bookmark(nodes, first, first === range.startContainer ? range.startOffset : 0);
  const end = bookmark(nodes, last, last === range.endContainer ? range.endOffset : last.length);
  draw();
  const later = textNodes(root);
  const [from, to] = [start(later), end(later)];
  if (from[0] && to[0]) selection.setBaseAndExtent(...from, ...to);
}
