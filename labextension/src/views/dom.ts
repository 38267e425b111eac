type Child = Node | string | null | undefined | false;

/** Strings become text nodes, so no value can turn into markup. */
export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  className: string,
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const node = document.createElement(tag);
  node.className = className;
  fill(node, ...children);
  return node;
}

export function fill(node: HTMLElement, ...children: Child[]): void {
  node.replaceChildren(...children.filter((child): child is Node | string => Boolean(child)));
}

export function button(
  label: string,
  onClick: () => unknown,
  className = 'devwidget-button',
): HTMLButtonElement {
  const node = element('button', className, label);
  node.type = 'button';
  node.addEventListener('click', () => void onClick());
  return node;
}

/** Needless writes make screen readers repeat themselves, and an open list flicker. */
export function setText(node: Node, text: string): void {
  if (node.textContent !== text) {
    node.textContent = text;
  }
}
