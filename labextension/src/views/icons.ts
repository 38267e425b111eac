import { LabIcon } from '@jupyterlab/ui-components';

function outline(name: string, path: string): LabIcon {
  const style =
    'fill="none" stroke="currentColor" stroke-width="1.3" stroke-linecap="round" stroke-linejoin="round"';
  return new LabIcon({
    name: `devwidget:${name}`,
    svgstr: `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 16 16"><path ${style} d="${path}"/></svg>`,
  });
}

export const chipIcon = outline(
  'chip',
  'M3.5 3.5h9v9h-9zM6.5 6.5h3v3h-3zM6 1v2.5M10 1v2.5M6 12.5V15M10 12.5V15M1 6h2.5M1 10h2.5M12.5 6H15M12.5 10H15',
);
export const frozenIcon = outline(
  'frozen',
  'M8 1.5v13M2.4 4.75l11.2 6.5M2.4 11.25l11.2-6.5M6.2 2.6 8 4.2l1.8-1.6M6.2 13.4 8 11.8l1.8 1.6',
);
export const parkedIcon = outline(
  'parked',
  'M8 1.8a6.2 6.2 0 1 0 0 12.4A6.2 6.2 0 0 0 8 1.8M6.4 5.6v4.8M9.6 5.6v4.8',
);
export const recoverIcon = outline('recover', 'M2.6 5.6A5.8 5.8 0 1 1 2.3 9M2.2 2.4v3.4h3.4M8 5v3.2l2.2 1.4');
export const noticeIcon = outline('notice', 'M8 2l6.5 11.5h-13zM8 6.5v3.2M8 11.7v.1');
export const errorIcon = outline(
  'error',
  'M8 1.8a6.2 6.2 0 1 0 0 12.4A6.2 6.2 0 0 0 8 1.8M5.8 5.8l4.4 4.4M10.2 5.8l-4.4 4.4',
);

/** Decoration: the words beside it carry the meaning. */
export function glyph(icon: LabIcon): HTMLElement {
  const node = document.createElement('span');
  node.className = 'devwidget-icon';
  node.setAttribute('aria-hidden', 'true');
  node.append(icon.element({ tag: null }));
  return node;
}
