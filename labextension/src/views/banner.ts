import { NotebookPanel } from '@jupyterlab/notebook';
import { Widget } from '@lumino/widgets';

import { Notice } from '../kernel/protocol';
import { DeviceModel } from '../model';
import { goTo } from '../navigation';
import { button, element } from './dom';
import { errorIcon, glyph, noticeIcon } from './icons';

const LARGEST_SHARE = 0.4; // of the panel's height

/** The notices, and the reason for a failed switch, above one view of a notebook. */
export class Banner extends Widget {
  private readonly _list = element('div', '');
  private readonly _observer = new ResizeObserver(() => requestAnimationFrame(() => this._fit()));
  private _rows = new Map<string, HTMLElement>();

  constructor(
    private readonly _panel: NotebookPanel,
    private readonly _model: DeviceModel,
  ) {
    super();
    this.addClass('devwidget-banner');
    this.node.append(this._list);
    this._observer.observe(this._list);
    _model.changed.connect(this._draw, this);
    this._draw();
  }

  override dispose(): void {
    this._observer.disconnect();
    super.dispose();
  }

  private _draw(): void {
    const { link, options } = this._model;
    const { state, error } = link;
    const wanted = new Map<string, () => HTMLElement>();
    if (error) {
      wanted.set(`error ${error}`, () => this._errorRow(error));
    }
    for (const notice of state && options.showNotices ? state.notices : []) {
      const canApply = notice.setting in state!.status.pending;
      wanted.set(`notice ${notice.id} ${canApply}`, () => this._noticeRow(notice, canApply));
    }

    // Rows that stay are left alone, so that they keep the focus and are not announced again.
    const hadFocus = this.node.contains(document.activeElement);
    for (const [key, row] of this._rows) {
      if (!wanted.has(key)) {
        row.remove();
        this._rows.delete(key);
      }
    }
    for (const [key, make] of wanted) {
      if (!this._rows.has(key)) {
        this._rows.set(key, this._list.appendChild(make()));
      }
    }
    if (hadFocus && !this.node.contains(document.activeElement)) {
      this._panel.content.activate();
    }
  }

  private _errorRow(error: string): HTMLElement {
    const text = element('div', 'devwidget-alert-text', error);
    const dismiss = button('Dismiss', () => this._model.link.dismissError());
    return alert('devwidget-mod-error', glyph(errorIcon), text, [dismiss]);
  }

  private _noticeRow(notice: Notice, canApply: boolean): HTMLElement {
    const { link } = this._model;
    const title = element('strong', '', `${notice.title}.`);
    const text = element('div', 'devwidget-alert-text', title, ` ${notice.message}\n${notice.advice}`);
    const apply = () => link.send({ action: 'apply' });
    return alert('', glyph(noticeIcon), text, [
      canApply && button('Apply and keep variables', apply, 'devwidget-button devwidget-mod-primary'),
      notice.frozen_by && button('Go to the cell that froze it', () => goTo(this._panel, notice)),
      button('Dismiss', () => link.send({ action: 'dismiss', id: notice.id })),
    ]);
  }

  /** The header's layout goes by min-height alone, and ignores the content. */
  private _fit(): void {
    if (!this.isDisposed && this._panel.isVisible) {
      const limit = this._panel.node.clientHeight * LARGEST_SHARE;
      this.node.style.minHeight = `${Math.ceil(Math.min(this._list.getBoundingClientRect().height, limit))}px`;
      this._panel.contentHeader.fit();
    }
  }
}

function alert(
  modifier: string,
  icon: HTMLElement,
  text: HTMLElement,
  buttons: (HTMLElement | false | null | undefined)[],
): HTMLElement {
  const body = element('div', 'devwidget-alert-body', text, element('div', 'devwidget-actions', ...buttons));
  const row = element('div', `devwidget-alert ${modifier}`, icon, body);
  row.setAttribute('role', 'alert');
  return row;
}
